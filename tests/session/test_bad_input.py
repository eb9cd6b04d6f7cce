import os
import sys
import venv

import pytest

from tpulint.cli import main
from tpulint.session import linting

GOOD = "@jax.jit\ndef f(x):\n    return x @ x\nf(jnp.ones((200, 200)))\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--tpu", "v6"], "Did you mean v6e?"),
        (["--select", "TPU110"], "unknown rule 'TPU110'. Did you mean"),
        (["--fail-on", "warn"], "Did you mean warning?"),
        (["--trian"], "Did you mean --train?"),
        (["--timeout", "0"], "more than 0 seconds"),
        (["model.py", "--target", "f(f32[8"], "is not Python"),
        (["model.py", "--target", "f"], "calls nothing"),
        (["--target", "f(f32[8])"], "needs the file"),
        (["--python", "nowhere/python"], "there is no Python at"),
        (["notes.txt"], "neither a Python file nor a notebook"),
        (["rule", "TPU1010"], "Did you mean TPU101?"),
        (["chips", "trilium"], "Did you mean trillium?"),
    ],
)
def test_bad_usage_names_the_cause_and_the_way_out(project, arguments, words):
    project.model(GOOD)
    project.write("notes.txt", "")
    result = project.run(*arguments)
    assert (result.status, words in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("fail_on = 'note'", "unknown setting 'fail_on' in pyproject.toml. Did you mean fail-on?"),
        ("select = 'TPU1'", "expected a list of strings"),
        ("thresholds = {padding-share = 3}", "a share from 0 to 1"),
        ("thresholds = {padding = 0.1}", "Did you mean padding-share?"),
        ("targets = [{call = 'f()'}]", "lacks its 'file'"),
        ("targets = [{file = 'modle.py', call = 'f()'}]", "Did you mean model.py?"),
        ("version = 2", "Upgrade it"),
        ("tpu = ", "cannot read pyproject.toml"),
    ],
)
def test_bad_settings(project, table, words):
    project.model(GOOD)
    project.write("pyproject.toml", f"[tool.tpulint]\n{table}")
    result = project.run("--no-trace")
    assert (result.status, words in result.err) == (2, True), result.err


def test_bad_files_do_not_stop_the_good_one(project):
    project.model(GOOD)
    project.write("syntax.py", "x = (\n")
    project.write("binary.py", b"\xff\xfe\x00")
    project.write("notebook.ipynb", "{")
    project.write("empty.py", "")
    result = project.check("modl.py", "syntax.py", "binary.py", "notebook.ipynb", "empty.py", "model.py", "--exit-zero")
    assert "modl.py: no such file or folder. Did you mean model.py?" in result.err
    assert {(f["path"], f["code"]) for f in result.findings()} == {
        ("syntax.py", "TPU002"),
        ("binary.py", "TPU002"),
        ("notebook.ipynb", "TPU002"),
        ("empty.py", "TPU001"),
        ("model.py", "TPU101"),
    }
    assert result.status == 2


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the syntax is not new there")
def test_newer_syntax_is_called_that(project):
    project.write("model.py", "type Shape = tuple[int, ...]")
    assert "syntax from Python 3.12" in project.check("model.py").findings("TPU002")[0]["message"]


def test_a_wrong_target_says_what_is_wrong(project):
    project.model("from flax import linen\ndef forward(x):\n    return x")
    result = project.targets("froward(f32[8])", "forward(f32[9:2])", "forward()", "linen.Dense(8)")
    reasons = [target["reason"] for target in result.targets.values()]
    assert reasons[0] == "the file defines no 'froward'. Did you mean forward?"
    assert "lowest and its highest" in reasons[1]
    assert "missing 1 required" in reasons[2]
    assert "only builds the model" in reasons[3]
    assert result.status == 2


def test_a_model_that_misbehaves_is_named_and_the_targets_after_it_are_traced(project):
    project.model("""
        import ctypes, os, sys
        def raises(): raise RuntimeError("[bold]no[/bold]")
        def exits(): sys.exit(3)
        def quits(): os._exit(0)
        def crashes(): ctypes.string_at(0)
        def reads(): input()
        def prints(x):
            print("noise"); os.write(1, b"noise"); os.write(2, b"noise")
            return x
    """)
    result = project.targets("raises()", "exits()", "quits()", "crashes()", "reads()", "prints(f32[8])")
    assert [target["reason"] for target in result.targets.values()] == [
        "RuntimeError: [bold]no[/bold]",
        "the code called exit(3)",
        "the code ended its process, with exit status 0",
        "its process was killed by SIGSEGV",
        "EOFError: EOF when reading a line",
        None,
    ]
    assert {f["target"]: f["line"] for f in result.findings("TPU001")}["crashes()"] == 7
    assert "noise" not in result.out + result.err


def test_a_hang_is_stopped_at_its_line(project):
    project.model("def hangs():\n    while True: pass\ndef fine(x):\n    return x")
    result = project.targets("hangs()", "fine(f32[8])", options=("--timeout", "4"))
    (finding,) = result.findings("TPU001")
    assert (finding["line"], "still running after 4 s" in finding["message"]) == (4, True)
    assert result.targets["fine(f32[8])"]["status"] == "traced"


def test_an_interpreter_without_jax_is_an_error_if_chosen_and_passed_over_if_found(project, monkeypatch):
    project.model(GOOD)
    venv.create(project.root / ".venv", symlinks=True)
    chosen = project.run("--python", ".venv")
    assert (chosen.status, "it has no jax" in chosen.err) == (2, True)
    assert "Passed over:" in project.run().out
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert "additional_dependencies: [flax]" in project.run("--python", ".venv").err


def test_huge_deep_and_endless_files_are_refused_at_a_stated_limit(project):
    project.write("huge.py", "x = 1\n" * 1_500_000)
    project.write("deep.py", "x = 1" + " + 1" * 1100)
    project.write("deeper.py", "x = " + "-" * 200_000 + "1")
    os.mkfifo("pipe.py")
    result = project.check("huge.py", "deep.py", "deeper.py", "pipe.py")
    messages = {finding["path"]: finding["message"] for finding in result.findings("TPU002")}
    assert "larger than 8 MiB" in messages["huge.py"]
    assert all("more than 1,000 levels" in messages[name] for name in ("deep.py", "deeper.py"))
    assert "pipe.py" in result.err or "not a regular file" in messages["pipe.py"]


def test_a_file_just_within_the_limit_of_depth_is_linted(project):
    project.model("def f(x, w):\n    return x @ w * (1" + " + 1" * 950 + ")\n")
    assert project.targets("f(bf16[4096, 300], bf16[300, 4096])").alarms == [("TPU101", 4)]


def test_a_library_that_is_broken_or_missing_gets_advice_on_the_environment(project, monkeypatch):
    project.write("env/site-packages/outdated/__init__.py", "from jax import long_gone\n")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "env/site-packages"))
    project.model("import absent\ndef f(x):\n    import outdated\ndef g(x):\n    return absent.layer(x)\n")
    helps = {f["target"]: f["help"] for f in project.targets("f(f32[8])", "g(f32[8])").findings("TPU001")}
    assert helps["f(f32[8])"].startswith("outdated does not import beside jax")
    assert helps["g(f32[8])"].startswith("install absent, or name an interpreter that has it with --python")


def test_a_flax_that_calls_jax_in_an_old_way_is_told_apart_from_a_wrong_call_of_flax(project, monkeypatch):
    old = "import jax\ndef jit(f):\n    return jax.jit(f, abstracted_axes=None)\ndef dense(x):\n    return x.kernel"
    project.write("env/site-packages/flax/__init__.py", old)
    project.write("env/site-packages/flax-0.10.2.dist-info/METADATA", "Name: flax\nVersion: 0.10.2")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "env/site-packages"))
    project.model("import flax\ndef f(x):\n    return flax.jit(abs)(x)\ndef g(x):\n    return flax.dense(x)\n")
    helps = {f["target"]: f["help"] for f in project.targets("f(f32[8])", "g(f32[8])").findings("TPU001")}
    assert helps["f(f32[8])"].startswith("flax 0.10.2 does not work with jax")
    assert "this flax works with jax 0.7.2 to 0.8.1" in helps["f(f32[8])"]
    assert "does not work" not in helps["g(f32[8])"]


def test_a_fault_of_tpulints_own_in_one_file_leaves_the_report_on_the_others(project, monkeypatch, capsys):
    def failing(target, *rest):
        assert target.path.name != "a.py", "a bug"
        return judge(target, *rest)

    judge = linting._judge_calls
    monkeypatch.setattr(linting, "_judge_calls", failing)
    for name in ("a.py", "b.py"):
        project.model("jax.jit(jnp.dot)(jnp.ones((128, 128)), jnp.ones((128, 128)))\n", name)
    status, (out, err) = main(["."]), capsys.readouterr()
    assert (status, "a.py was not checked, for a fault in tpulint" in err, "Traced 1 of 1" in out) == (2, True, True)
