"""Real edits to a real repository, and what `tpulint diff` makes of them."""

import importlib.metadata
import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from tpulint.rules import find_rule, page_of

ACCEPT = "[[tool.tpulint.accept]]\ntarget = 'step'\nslowdown = {}\nreason = 'longer context'\n"
SCRIPT = """
    import sys
    import jax, jax.numpy as jnp
    from layers import feed_forward
    step = jax.jit(jax.grad(lambda w, x: feed_forward(x, w).sum()))
    for _ in range(2):
        step(jnp.ones((1024, int(sys.argv[1])), jnp.bfloat16), jnp.ones((4096, 1024), jnp.bfloat16))
"""


def place(each):
    return f"{each['path']}:{each['line']}"


def add_harmless_edits(repo):
    repo.edit("model.py", "RATE = 0.001", "RATE = 0.002")
    repo.edit("sizes.json", '"log_every": 10', '"log_every": 20')
    repo.edit("layers.py", "import jax\n", '"""Layers."""\nimport jax\n')


def lengthen(repo):
    repo.edit("sizes.json", '"length": 1024', '"length": 2048')


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "edit"),
    [
        ("model.py", "bfloat16", "float32", "layers.py:7", "model.py:10"),
        ("sizes.json", '"length": 1024', '"length": 4096', "layers.py:8", "sizes.json:3"),
        ("sizes.json", '"depth": 2', '"depth": 4', "layers.py:8", "sizes.json:4"),
        (
            "layers.py",
            "    return hidden @",
            "    hidden = jnp.sort(hidden)\n    return hidden @",
            *["layers.py:13"] * 2,
        ),
    ],
    ids=["dtype", "length", "depth", "layer"],
)
def test_a_slowdown_fails_with_its_line_first_and_the_edit_behind_it(repo, file, old, new, line, edit):
    add_harmless_edits(repo)
    repo.edit(file, old, new)
    result = repo.diff()
    step, (regression,) = result.targets["step"], result.findings("TPU007")
    assert (result.status, step["status"], regression["severity"]) == (1, "changed", "warning")
    assert (place(step["causes"][0]), place(step["edit"]), place(regression)) == (line, edit, edit)
    for figure in ("seconds", "peak_bytes"):
        change = step["after"][figure] - step["before"][figure]
        assert sum(cause[figure] for cause in step["causes"]) == pytest.approx(change, rel=1e-4, abs=1e-9)
    times = [abs(cause["seconds"]) for cause in step["causes"]]
    assert times == sorted(times, reverse=True)


def refactor(repo):
    (repo.root / "net").mkdir()
    (repo.root / "layers.py").rename(repo.root / "net/blocks.py")
    (repo.root / "model.py").rename(repo.root / "lm.py")
    repo.edit("net/blocks.py", "hidden = jax.nn.relu(x @ w)", "wide = jnp.matmul(x, w)\n    hidden = jax.nn.relu(wide)")
    repo.edit("net/blocks.py", "def feed_forward", "\n\n\ndef mlp")
    for old, new in (("from layers", "from net.blocks"), ("feed_forward", "mlp"), ('"step"', '"train"')):
        repo.edit("lm.py", old, new)


def test_a_refactor_with_moves_and_renames_is_no_change_and_hides_none(repo):
    repo.edit("model.py", "(512, 1024)", "(512, 1030)")
    repo.commit()
    assert repo.check().alarms
    refactor(repo)
    result = repo.diff("--comment", "../comment.md")
    assert (result.status, result.findings(), result.targets["train"]["status"]) == (0, [], "same")
    assert (repo.root.parent / "comment.md").read_text() == ""
    repo.edit("net/blocks.py", "    return hidden @", "    hidden = jnp.sort(hidden)\n    return hidden @")
    (train,) = repo.diff().targets.values()
    assert (train["before"]["name"], place(train["causes"][0])) == ("step", "net/blocks.py:16")
    assert train["causes"][0]["seconds"] > 0.95 * sum(abs(cause["seconds"]) for cause in train["causes"])


def test_a_larger_batch_passes_until_it_does_not_fit(repo):
    repo.edit("sizes.json", '"batch": 16', '"batch": 64')
    result = repo.diff()
    assert (result.status, result.targets["step"]["status"], result.alarms) == (0, "changed", [])
    repo.edit("layers.py", "x @ w)", "jnp.dot(x.astype('float32'), w, precision='highest'))")
    assert place(repo.diff().findings("TPU007", "warning")[0]) == "layers.py:11"
    repo.git("checkout", "layers.py")
    repo.edit("sizes.json", '"batch": 64', '"batch": 16384')
    result = repo.diff("--max-slowdown", "1")
    (regression,) = result.findings("TPU007")
    assert (result.status, regression["severity"], place(regression)) == (1, "error", "sizes.json:2")


def test_a_new_warning_fails_though_the_step_is_hardly_slower(repo):
    repo.edit("model.py", "(512, 1024)", "(512, 900)")
    result = repo.diff()
    assert (result.status, [each["code"] for each in result.findings()]) == (1, ["TPU101"])
    assert repo.diff("--ignore", "TPU101").status == 0


def test_a_slowdown_is_accepted_only_by_the_change_that_says_so(repo):
    lengthen(repo)
    assert 'target = "step", slowdown = ' in repo.diff().findings("TPU007")[0]["help"]
    repo.write("pyproject.toml", ACCEPT.format(0.5))
    assert repo.diff().status == 1
    repo.write("pyproject.toml", ACCEPT.format(5))
    shown = repo.run("diff", "--output-format", "markdown")
    assert (shown.status, "accepted: longer context" in shown.out) == (0, True)
    repo.commit()
    repo.edit("sizes.json", '"depth": 2', '"depth": 3')
    result = repo.diff()
    assert (result.status, "for an earlier change" in result.findings("TPU007")[0]["help"]) == (1, True)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("layers.py", "nn.relu", "nn.rulu"), ("model.py", "RATE =", "RATE = ("), ("model.py", "import json", "1 / 0")],
)
def test_a_target_that_no_longer_traces_exits_with_2(repo, file, old, new):
    repo.edit(file, old, new)
    result = repo.diff("--exit-zero")
    assert (result.status, {name: each["status"] for name, each in result.targets.items()}) == (2, {"step": "failed"})
    assert result.findings("TPU00", "error")[0]["path"] == file


def test_a_listed_target_with_another_name_and_size_is_another_target(repo):
    lengthen(repo)
    repo.edit("model.py", '"step"', '"long"')
    assert [each["status"] for each in repo.diff().targets.values()] == ["added", "removed"]


def test_a_file_that_is_moved_and_broken_is_not_taken_for_removed(repo):
    refactor(repo)
    repo.edit("lm.py", "import json", "1 / 0")
    assert [each["verdict"] for each in repo.diff().targets.values()] == ["no longer traces"]


def test_a_named_call_that_the_base_lacks_is_added(repo):
    repo.edit("layers.py", "def attend", "def square(x):\n    return x @ x\n\n\ndef attend")
    (target,) = repo.diff("layers.py", "--target", "square(bf16[512, 512])").targets.values()
    assert (target["status"], target["before"]) == ("added", None)


def test_mending_a_target_passes_but_comparing_nothing_does_not(repo):
    repo.edit("layers.py", "nn.relu", "nn.rulu")
    repo.commit()
    assert repo.diff().status == 2
    repo.edit("layers.py", "nn.rulu", "nn.relu")
    result = repo.run("diff")
    assert (result.status, "not compared, since it did not trace at the base" in result.out) == (0, True)


def test_removed_and_added_targets_are_reported(repo):
    (repo.root / "model.py").unlink()
    assert repo.diff("model.py").targets["step"]["status"] == "removed"
    repo.model("def tpulint_targets():\n    return {'sum': (jnp.sum, (jnp.ones((128, 128)),))}\n", "other.py")
    result = repo.diff()
    statuses = {name: each["status"] for name, each in result.targets.items()}
    assert (result.status, statuses) == (0, {"sum": "added", "step": "removed"})
    assert "no such file or folder, here or at HEAD" in repo.diff("absent.py").err


def test_commands_and_declared_calls_are_each_the_bases_own(repo):
    repo.write("train.py", SCRIPT)
    command = "[[tool.tpulint.targets]]\nname = 'pretrain'\ncommand = 'train.py 1024'\n"
    call = "[[tool.tpulint.targets]]\nfile = 'layers.py'\ncall = 'attend(bf16[8, 1024, 512])'\n"
    repo.write("pyproject.toml", command + call)
    repo.commit()
    repo.edit("pyproject.toml", "train.py 1024", "train.py 2048")
    repo.edit("pyproject.toml", "8, 1024", "8, 2048")
    edits = {each["target"]: place(each) for each in repo.diff().findings("TPU007")}
    assert sorted(edits.values()) == ["pyproject.toml:3", "pyproject.toml:6"]
    assert edits["attend(bf16[8, 2048, 512])"] == "pyproject.toml:6"
    repo.edit("layers.py", "return hidden @", "return jnp.sort(hidden) @")
    (step,) = repo.diff("--command", f"python '{repo.root}/train.py' 1024").targets.values()
    assert (step["verdict"], place(step["edit"])) == ("slower", "layers.py:12")


def test_a_named_call_is_followed_through_a_move_and_a_rename(repo):
    refactor(repo)
    result = repo.diff("net/blocks.py", "--target", "mlp(bf16[4096, 512], bf16[512, 1024])")
    (target,) = result.targets.values()
    assert (target["status"], target["before"]["name"][:12]) == ("same", "feed_forward")


def test_a_discovered_model_is_compared(repo):
    repo.model("@jax.jit\ndef net(x, w):\n    return x @ w\n\nnet(jnp.ones((4096, 1024)), jnp.ones((1024, 1024)))\n")
    repo.commit()
    repo.edit("model.py", "x @ w", "jnp.dot(x, w, precision='highest')")
    (net,) = repo.diff("model.py").targets.values()
    assert (net["after"]["origin"], net["verdict"], place(net["causes"][0])) == ("discovered", "slower", "model.py:5")


@pytest.mark.parametrize(("section", "status"), [("Bad", 1), ("Good", 0)])
def test_the_rules_page(repo, section, status):
    lines = re.search(rf"(?s)## {section}\n.*?```diff\n(.*?)```", page_of(find_rule("TPU007")))[1].splitlines()
    for left_out in "+-":
        repo.commit()
        repo.write("model.py", "".join(f"{line[1:]}\n" for line in lines if not line.startswith(left_out)))
    result = repo.diff("model.py")
    assert (result.status, [each["line"] for each in result.findings("TPU007")]) == (status, [4] * status)


@pytest.mark.skipif(importlib.metadata.version("jax") != "0.10.2", reason="another jax moves every figure a little")
@pytest.mark.parametrize("output", ["full", "concise", "markdown", "github"])
def test_whole_reports(repo, output, snapshot):
    lengthen(repo)
    assert repo.run("diff", "--output-format", output).out == snapshot


def test_the_users_text_stays_text(repo):
    attack = "<img src=x> | `a` [b](https://example.com) @team #1 \x1b[2J ::error::x"
    repo.edit("model.py", '"step"', repr(attack))
    repo.edit("layers.py", "return hidden @ w.T", f"return jnp.sort(hidden) @ w.T  # {attack}")
    markdown = repo.run("diff", "--output-format", "markdown").out
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    assert set(re.findall(r"<(\w+)", page)) <= {*"h2 h3 p table thead tbody tr th td code strong ul li".split()}  # noqa: SIM905
    assert "&lt;img src=x&gt; | `a`" in page
    assert not re.search(r"@\w|#\d|://", re.sub(r"<code>.*?</code>", "", page))
    for output in ("full", "concise", "github", "sarif", "gitlab"):
        text = repo.run("diff", "--output-format", output).out
        assert "TPU007" in text
        assert "\x1b" not in text


def test_a_change_that_is_not_priced_is_listed_and_passes(project):
    project.model("def total(xs): return jax.lax.scan(lambda a, x: (a * x, None), xs[0], xs, unroll=1)[0]")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm start"
    subprocess.run(commit, shell=True, check=True)
    project.write("model.py", (project.root / "model.py").read_text().replace("unroll=1", "unroll=8"))
    result = project.run("diff", "model.py", "--target", "total(f32[64, 128])")
    assert (result.status, "changed, not priced: scan's unroll=8" in result.out) == (0, True)
