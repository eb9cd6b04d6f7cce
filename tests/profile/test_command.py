import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from tpulint.session import workers

MODEL = """
    def mlp(x, up, down):
        y = jax.nn.relu(x @ up)
        return y @ down
    def tpulint_targets():
        shapes = [(4096, 1024), (1024, 300), (300, 1024)]
        return {"mlp": (mlp, tuple(jax.ShapeDtypeStruct(shape, "bfloat16") for shape in shapes))}
"""
AS_JSON = ("profile", "--output-format", "json")


@pytest.fixture
def traced(monkeypatch):
    """The name of each file that is handed to a worker."""
    names, real = [], workers._trace_file
    monkeypatch.setattr(workers, "_trace_file", lambda *given: names.append(Path(given[1].path).name) or real(*given))
    return names


def test_json_extends_the_check_reports_targets_with_rows_that_add_up(project, checkout):
    project.model(MODEL)
    checked, profiled = project.check("model.py"), project.run(*AS_JSON, "model.py")
    target = profiled.targets["mlp"]
    assert (profiled.status, profiled.report["version"], profiled.report["chip"]) == (0, 1, "v5e")
    assert checked.targets["mlp"].items() <= target.items()
    for view in ("lines", "modules", "kernels"):
        assert sum(row["seconds"] for row in target[view]) == pytest.approx(target["seconds"])
        assert sum(row["share"] for row in target[view]) == pytest.approx(1)
    assert sum(row["bytes"] for row in target["peak_arrays"]) == target["peak_bytes"]
    flops = {(row["path"], row["line"]): row["matmul_flops"] for row in target["lines"]}
    assert flops == dict.fromkeys([("model.py", 4), ("model.py", 5)], 2 * 4096 * 1024 * 300)
    manual, added = (checkout / "docs/profile.md").read_text(), target.keys() - checked.targets["mlp"].keys()
    fields = {*added, *(key for view in ("lines", "modules", "kernels", "peak_arrays") for key in target[view][0])}
    assert {field for field in fields if f"`{field}`" not in manual} == set()


def test_chips_and_chip_files_share_one_trace_and_stand_side_by_side(project, checkout, traced):
    project.model(MODEL)
    project.write("ours.json", (checkout / "tests/cost/chip_file_v1.json").read_bytes())
    result = project.run("profile", "model.py", "--tpu", "v5e,v6e,trillium", "--tpu", "ours.json")
    rows = [line.split() for line in result.out.splitlines()]
    assert (result.status, traced) == (0, ["model.py"])
    assert ["Chip", "v5e", "v6e", "ours.json"] in rows
    assert ["Line", "v5e", "Bound", "v6e", "Bound", "ours.json", "Bound"] in rows
    assert next(row for row in rows if row[:1] == ["Ridge"])[2:4] == ["240", "561"]


def test_a_model_that_asks_for_its_chip_is_traced_for_each(project):
    project.write("sizes.py", "import jax\nWIDTH = 256 if 'v6' in jax.devices()[0].device_kind else 128\n")
    project.model("from sizes import WIDTH\ndef square(x):\n    return x[:WIDTH, :WIDTH] @ x[:WIDTH, :WIDTH]\n")
    result = project.run(*AS_JSON, "model.py", "--tpu", "v5e,v6e", "--target", "square(bf16[512, 512])")
    flops = {target["chip"]: target["matmul_flops"] for target in result.report["targets"]}
    assert flops == {"v5e": 2 * 128**3, "v6e": 2 * 256**3}


def test_a_notebook_in_a_folder_takes_its_target_and_chip_from_the_settings(project):
    cells = ["import jax", "def square(x):\n    return x @ x"]
    project.write("work/net.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    settings = 'tpu = "v6e"\noutput-format = "github"\noutput-file = "lint.txt"\n'
    target = 'targets = [{file = "work/net.ipynb", call = "square(bf16[512, 512])"}]\n'
    project.write("pyproject.toml", f"[tool.tpulint]\n{settings}{target}")
    assert project.run("profile", "work", "-o", "out/profile.txt", "--html", "page.html").status == 0
    text = (project.root / "out/profile.txt").read_text()
    assert "Estimated step on v6e" in text
    assert re.search(r"work/net.ipynb:cell 2:2 +return x @ x", text)
    assert ">cell 2</td>" in (project.root / "page.html").read_text()
    assert not (project.root / "lint.txt").exists()


def test_each_target_gets_its_profile_its_doubts_or_its_reason(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    source = """
        def broken(x):
            raise ValueError("no \\x1b[2J[red]good")
        def masked(x):
            return x[x > 0]
        def same(x):
            return x
        def doubtful(x):  # 漢字
            x = jax.lax.while_loop(lambda x: x.sum() < 9, lambda x: x @ x, x)  # [bold]\x1b[31m 漢字漢字漢字漢字漢字漢字
            return jax.ffi.ffi_call("own", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
        def huge(x):
            return x + 1
    """
    name = project.model(source, "a_folder_with_a_long_name/and_another_inside_it/model\x1b[1m.py")
    calls = [f"{name}(f32[256, 256])" for name in ("broken", "masked", "same", "doubtful")] + [
        "huge(f32[99999, 99999])"
    ]
    result = project.run("profile", name, "--html", "page.html", *(f"--target={call}" for call in calls))
    words = " ".join(result.out.split())
    assert result.status == 2
    assert words.count("could not trace it") == 2
    assert "no \\x1b[2J[red]good" in words
    assert "Not priced: ffi_call" in words
    assert "unknown trip count" in words
    assert "does not fit in the 15.8 GiB" in words
    assert "Profiled 3 of 5 models" in words
    assert "\x1b" not in result.out + (project.root / "page.html").read_text()
    assert [line for line in result.out.splitlines() if cell_len(line) > 80 and "help:" not in line] == []


def test_a_failed_target_has_null_rows_and_no_page(project):
    project.model("")
    result = project.run(*AS_JSON, "model.py", "--target", "absent(f32[2])", "--html", "page.html")
    (target,) = result.targets.values()
    assert (result.status, target["status"], target["lines"], "absent" in target["reason"]) == (2, "failed", None, True)
    assert not (project.root / "page.html").exists()


def test_a_big_model_gives_a_short_table_and_a_small_page(project):
    project.model("def deep(x, w):\n" + "    x = jnp.tanh(x @ w)\n" * 400 + "    return x\n")
    result = project.run("profile", "model.py", "--target", "deep(bf16[512, 512], bf16[512, 512])", "--html", "p.html")
    assert re.search(r"39\d other lines", result.out)
    assert len(result.out.splitlines()) < 70
    assert (project.root / "p.html").stat().st_size < 100_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.py --tpu v5e,v6", "unknown chip 'v6'"),
        ("model.py --tpu ,", "expected a chip"),
        ("model.py --html empty", "it is a folder"),
        ("model.py --html model.py/page.html", "is not a folder"),
        ("--html model.py", "is source code"),
        ("model.py --html out -o out", "both name"),
        ("model.py --output-format github", "invalid choice"),
        ("modle.py", "no such file"),
        ("empty", "found no model to profile"),
        ("bad.py", "bad.py:1: syntax error"),
        ("model.py --config quiet.toml", "no-trace"),
        ("empty/plain.py", "nothing to profile in empty/plain.py"),
    ],
)
def test_bad_usage_is_explained_before_the_model_runs(project, traced, arguments, message):
    project.model(MODEL)
    project.write("empty/plain.py", "x = 1\n")
    project.write("bad.py", "def (\n")
    project.write("quiet.toml", "[tool.tpulint]\nno-trace = true\n")
    result = project.run("profile", *shlex.split(arguments))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "model.py" not in traced


def test_help_does_not_import_jax():
    code = "import atexit, sys, tpulint.cli as c; atexit.register(lambda: print('jax' in sys.modules)); c.main()"
    run = subprocess.run([sys.executable, "-c", code, "profile", "--help"], capture_output=True, text=True)
    assert "--html" in run.stdout
    assert run.stdout.endswith("False\n")


def test_the_manual_shows_the_real_layout(project, checkout, monkeypatch):
    def layout(text):
        """The figures move with the cost model, so only the titles and the headings of the columns are compared."""
        return [line.split() for line in text.splitlines() if re.match(r"Estimated|Ops|  (Line|Module|Array) ", line)]

    manual = (checkout / "docs/profile.md").read_text()
    command, shown = re.search(r"(?s)```console\n\$ tpulint (.*?)\n(.*?)```", manual).groups()
    monkeypatch.chdir(checkout)
    assert layout(project.run(*command.split()).out) == layout(shown)
