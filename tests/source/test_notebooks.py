import json

import pytest

MODEL = "import jax, jax.numpy as jnp\nf = jax.jit(lambda x, w: x @ w)\n"
CALL = "y = f(jnp.ones((4096, 1030)), jnp.ones((1030, 4096)))"
STEP = "import jax\nstep = jax.jit(abs)"
LOOP = "for batch in batches:\n    float(step(batch))"


@pytest.fixture
def check(project):
    def run(*cells, options=("--no-trace",)):
        project.write("m.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
        return project.check("m.ipynb", *options)

    return run


def places(report, code):
    return [(each["cell"], each["line"], each["column"]) for each in report.findings(code)]


@pytest.mark.parametrize(
    "head", ["%%time", "%%capture out", "%%timeit -n 1 -r1", "%%prun -s time", "\n# Train\n%%time", "%%capture\n%%time"]
)
def test_a_timed_cell_is_linted(check, head):
    report = check(STEP, f"{head}\n{LOOP}")
    assert places(report, "TPU601") == [(2, head.count("\n") + 3, 5)]
    assert not report.findings("TPU002")


@pytest.mark.parametrize(
    "magic", ["%time ", "%time y = ", "y = %time ", "time ", "%timeit -n 5 -r2 -q ", "%prun -l 5 ", "%time y = \\\n "]
)
def test_a_timed_line_is_linted_in_its_place(check, magic):
    report = check(STEP, f"!ls\nfor batch in batches:\n    {magic}float(step(batch))\n    %time !ls")
    *above, last = f"    {magic}".split("\n")
    assert places(report, "TPU601") == [(2, 3 + len(above), len(last) + 1)]


def test_a_timed_line_may_hold_a_loop_and_is_shown_as_written(check, project):
    line = "%time for batch in batches: float(step(batch))"
    assert len(check(STEP, line).findings("TPU601")) == 1
    assert line in project.run("m.ipynb", "--no-trace").out


def test_a_model_is_traced_from_timed_code(check):
    report = check(f"%%time\n{MODEL}", "def broken(:", f"%time {CALL}", options=())
    assert [cell for cell, _, _ in places(report, "TPU101")] == [1]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("# Fast\n%%cython\nx = 1", [(2, "note")]),
        ("%%writefile model.py\nx = 1", [(1, "note")]),
        ("!ls\nx = = 1", [(2, "error")]),
        ("x = (", [(1, "error")]),
        ("%%writefile notes.txt\nwords", []),
        ("# Set up\n%%bash\nrm -r *", []),
        ("%%capture\n%%bash\nfor f in *; do echo; done", []),
        ("  x = 1\n  y = 2", []),
    ],
)
def test_a_skipped_cell_that_may_hold_python_is_named_and_spoils_no_other(check, cell, expected):
    report = check(STEP, cell, LOOP)
    assert [(each["line"], each["severity"]) for each in report.findings("TPU002")] == expected
    assert all("cell 2 was not checked" in each["message"] for each in report.findings("TPU002"))
    assert places(report, "TPU601") == [(3, 2, 5)]
