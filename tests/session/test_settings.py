import subprocess
from os.path import normpath
from pathlib import Path

import pytest

from tpulint.base.paths import matches
from tpulint.session.settings import Settings

MODEL = "def f(x, w):\n    return x @ w\n"
SETTINGS = """
    [tool.tpulint]
    version = 1
    tpu = "v6e"
    fail-on = "error"
    [[tool.tpulint.targets]]
    file = "net/model.py"
    name = "projection"
    call = "f(bf16[8192, 1152], bf16[1152, 8192])"
"""


def test_settings_apply_from_any_folder_and_the_command_line_wins(project, monkeypatch):
    project.model(MODEL, "net/model.py")
    project.write("pyproject.toml", SETTINGS)
    project.write("net/pyproject.toml", "[project]\nname = 'net'")
    monkeypatch.chdir("net")
    result = project.check()
    assert (result.report["chip"], list(result.targets), result.alarms) == ("v6e", ["projection"], [("TPU101", 4)])
    assert result.status == 0
    assert project.check("--fail-on", "warning").status == 1
    assert project.check("--fail-on", "warning", "--exit-zero").status == 0
    assert project.check("--tpu", "v5e").alarms == []
    assert list(project.targets("f(f32[8, 8], f32[8, 8])").targets) == ["f(f32[8, 8], f32[8, 8])"]


@pytest.mark.parametrize(
    ("select", "ignore", "enabled"),
    [
        (["TPU1"], [], ["TPU001", "TPU101", "TPU102"]),
        (["TPU"], ["TPU10", "TPU0"], ["TPU301"]),
        (["TPU101"], ["TPU1"], ["TPU001", "TPU101"]),
        (["starved-mxu", "tpu102"], ["TPU102"], ["TPU001", "TPU301"]),
    ],
)
def test_the_longest_prefix_decides(select, ignore, enabled, tmp_path):
    settings = Settings().updated({"select": select, "ignore": ignore}, tmp_path, str)
    assert [code for code in ("TPU001", "TPU101", "TPU102", "TPU301") if settings.enables(code)] == enabled


def test_a_walk_leaves_out_ignored_hidden_and_excluded_files(project):
    names = ["kept.py", "deep/kept.py", "ignored/a.py", ".hidden/a.py", "env/a.py", "old/a.py", "deep/a_pb2.py"]
    for name in names:
        project.write(name, "(")
    project.write("env/pyvenv.cfg", "")
    project.write(".gitignore", "ignored/")
    project.write("pyproject.toml", "[tool.tpulint]\nexclude = ['old/']")
    subprocess.run(["git", "init", "-q"], check=True)
    assert [f["path"] for f in project.check("--exclude", "*_pb2.py").findings()] == ["deep/kept.py", "kept.py"]
    assert [project.check("old/a.py", *option).status for option in ((), ("--force-exclude",))] == [1, 0]


def test_files_that_cannot_hold_a_model_start_no_worker(project):
    project.write("util.py", "import os\nclass Callback(dict):\n    def __call__(self): pass")
    project.model("def scale(x):\n    return jnp.sqrt(x)", "maths.py")
    project.write("python", "#!/bin/sh\nexit 1").chmod(0o755)
    assert project.run("--python", "./python").out == "No model in: maths.py\nTraced 0 of 0 models in 2 files.\n"
    assert project.run("--python", "./python", "maths.py").status == 2


def test_no_trace_does_not_claim_a_clean_model(project):
    project.model(MODEL)
    assert project.run("model.py", "--no-trace").out.startswith("Traced 0 models: with --no-trace")


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("legacy", ["legacy", "legacy/a.py", "src/legacy/deep/a.py"], ["legacy.py", "old_legacy/a.py"]),
        ("./legacy/", ["src/legacy/a.py"], ["a.py"]),
        ("*_pb2.py", ["a_pb2.py", "src/a_pb2.py", "../other/a_pb2.py"], ["a_pb2.pyi"]),
        ("legacy/*", ["legacy/a.py", "legacy/deep/a.py"], ["src/legacy/a.py"]),
        ("src/*.py", ["src/a.py", "src/deep/a.py"], ["a.py", "src/a.ipynb"]),
        ("*/tests/*", ["a/tests/b.py", "a/b/tests/c/d.py"], ["tests/b.py"]),
        ("src/**/gen.py", ["src/gen.py", "src/a/b/gen.py"], ["gen.py"]),
        ("**/gen", ["gen/a.py", "src/gen/a.py"], ["general/a.py"]),
        ("v[12]/?.py", ["v1/a.py"], ["v3/a.py", "v1/ab.py"]),
        ("../other", ["../other/a.py"], ["other/a.py", "../more/other/a.py"]),
        ("/data/gen", ["/data/gen/a.py"], ["data/gen/a.py"]),
        ("#old", ["#old/a.py"], ["old/a.py"]),
        ("!keep.py", ["!keep.py"], ["keep.py", "a.py"]),
        ("work*", [], ["a.py"]),
        (".", [], ["a.py"]),
    ],
)
def test_a_pattern_is_for_a_name_or_for_a_path_from_the_settings(pattern, matched, missed):
    base = Path("/home/work [2]")
    assert [name for name in matched + missed if matches(Path(normpath(base / name)), base, pattern)] == matched


def test_a_pattern_that_cannot_be_read_is_named(project):
    project.write("a.py", "")
    result = project.run("--exclude", "[z-a]")
    assert (result.status, "'[z-a]' is no valid pattern" in result.err) == (2, True)
