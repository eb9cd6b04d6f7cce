"""The source rules across files, and as part of a whole lint."""

import pytest

from tpulint.static.flow import statements

LOOP = """
import jax
step = jax.jit(lambda x: x + 1)
x = 0
for _ in range(100):
    x = step(x)
    print(x){}
"""


@pytest.mark.parametrize(
    ("imports", "callee"),
    [
        ("from steps import update", "update"),
        ("import steps as s", "s.update"),
        ("from steps import *", "update"),
        ("from exports import renamed", "renamed"),
    ],
)
def test_a_step_from_another_file(imports, callee, marked):
    steps = "import jax\nupdate = jax.jit(lambda x: x[x > 0])  # error: TPU201\n"
    code = f"{imports}\nfor batch in batches:\n    print({callee}(batch))  # warning: TPU601\n"
    assert marked(code, steps=steps, exports="from .steps import update as renamed\n")


def test_cycles_of_imports_and_calls_end(marked):
    assert not marked("from a import g\nfor _ in data:\n    g()", a="from b import g", b="from a import g")
    assert not marked("def g(n):\n    for _ in data:\n        g(n)\nclass A(A): pass\ng(A())")


def test_tests_are_left_alone(marked):
    assert not marked("def test_fit():\n    for b in batches:\n        print(step(w, b))", name="test_fit.py")


def test_no_trace_runs_no_code_and_says_what_it_did(project):
    project.write("train.py", "open('ran', 'w')" + LOOP.format(""))
    result = project.run("--no-trace")
    assert (result.status, (project.root / "ran").exists()) == (1, False)
    assert result.out.endswith("1 file had only the source rules. 1 warning.\n")


def test_selection_and_suppression(project):
    project.write("train.py", LOOP.format(""))
    (finding,) = project.check("--no-trace").findings()
    assert (finding["basis"], [each["line"] for each in finding["related"]]) == ("source", [5])
    assert project.check("--no-trace", "--ignore", "TPU6").findings() == []
    project.write("train.py", LOOP.format("  # tpulint: ignore[TPU601]"))
    assert project.check("--no-trace").findings() == []


def test_a_fault_that_two_files_reach_is_one_finding(project):
    project.model("g = jax.jit(lambda x: x[x > 0])")
    project.write("train.py", "from model import g\nfor x in y:\n    g(x)")
    assert project.check("--no-trace").alarms == [("TPU201", 3)]


def test_a_fault_that_the_trace_sees_too_is_one_finding(project):
    project.model("g = jax.jit(lambda x: x[x > 0])")
    assert [finding["basis"] for finding in project.targets("g(f32[8])").findings("TPU201")] == ["observed"]


def test_a_failure_of_the_analysis_is_reported(project, monkeypatch):
    monkeypatch.setattr(statements, "truth", lambda *_: 1 / 0)
    project.write("train.py", LOOP.format("") + "def g(xs):\n    for x in xs:\n        assert x\n")
    assert project.check("--no-trace").alarms == [("TPU601", 6), ("TPU002", 7)]


def test_code_too_deep_to_follow_gets_a_note(marked):
    assert marked("def g():  # note: TPU002\n    for _ in data:\n        y = " + " + ".join(["x"] * 600))
