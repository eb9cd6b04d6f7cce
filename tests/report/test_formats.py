import os
import pty
import subprocess
import sys

import pytest

from tpulint import Report
from tpulint.diagnostics.findings import Finding, Related
from tpulint.source.span import Span

MODEL = 'def f(x, w):\n    é = "[bold]\x1b[31m日本"; return x @ w\n'
CALL = "f(f32[8192, 300], f32[300, 1000])"


@pytest.fixture
def run(project):
    project.model(MODEL, "a,b.py")
    return lambda *options: project.run("a,b.py", "--target", CALL, *options)


def test_the_full_report_underlines_the_op_and_keeps_text_as_text(run):
    lines = run().out.split("\n")
    assert lines[:5] == [
        "warning[TPU101]: matmul contracts over 300, which v5e pads to 384 (not even a multiple of 8)",
        "  --> a,b.py:4:33",
        "   |",
        ' 4 |     é = "[bold]\\x1b[31m日本"; return x @ w',
        "   |" + " " * 38 + "^^^^^ f32[8192,300] @ f32[300,1000] runs as [8192,384] @ [384,1000]",
    ]
    assert lines[7].startswith("   = saves: about ")
    assert lines[9].startswith("note[TPU101] a,b.py:4:33: matmul has an output width of 1000")
    assert lines[11] == CALL
    assert lines[-2] == "Traced 1 of 1 models. 1 warning, 1 note."


def test_concise_is_a_line_for_each_finding(run):
    lines = run("--output-format", "concise").out.splitlines()
    assert [line.split(" matmul")[0] for line in lines[:-1]] == [
        "a,b.py:4:33: warning[TPU101]",
        "a,b.py:4:33: note[TPU101]",
    ]


def test_github_escapes_properties_and_messages(run):
    warning, notice, _ = run("--output-format", "github").out.splitlines()
    assert warning.startswith("::warning title=tpulint (TPU101),file=a%2Cb.py,line=4,endLine=4,col=33,endColumn=38::")
    assert "%0Acost: 22%25 of this matmul" in warning
    assert notice.startswith("::notice ")


def test_json_has_the_fixed_fields_and_can_go_to_a_file(run, project):
    result = run("--output-format", "json")
    target = "name path status reason origin guessed op_counts matmul_flops padded_matmul_flops argument_bytes"
    finding = (
        "code name severity message help path line column end_line end_column target occurrences basis cost related"
    )
    assert (result.report["version"], result.report["chip"]) == (1, "v5e")
    assert {*target.split(), "peak_bytes", "traffic_bytes", "seconds", "bound"} <= set(result.targets[CALL])
    assert set(finding.split()) <= set(result.findings()[0])
    assert run("--output-format", "json", "-o", "out/report.json").out == ""
    assert (project.root / "out/report.json").read_text() == result.out


def test_a_terminal_gets_progress_and_colour(project):
    project.model(MODEL)
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "tpulint", "model.py", "--target", CALL]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"Traced 1 of 1" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"Tracing model.py (1 of 1)" in shown
    assert b"\x1b[1;33mwarning[TPU101]" in shown


def test_many_targets_take_a_line_each_and_toys_do_not_warn(project):
    project.model(
        "@jax.jit\ndef f(x):\n    return x @ x\n" + "".join(f"f(jnp.ones(({n}, {n})))\n" for n in range(10, 30))
    )
    result = project.run("model.py")
    assert result.status == 0
    assert "... and 5 cheaper notes (-v lists them)" in result.out
    assert sum(line.startswith("model.py  f") for line in result.out.splitlines()) == 20
    assert project.run("model.py", "-v").out.count("note[TPU101]") == 20


def test_a_place_that_is_only_listed_keeps_its_cell():
    related = tuple(Related(Span("net.ipynb", line=2, cell=cell), "here too") for cell in range(1, 6))
    finding = Finding("TPU101", "misaligned-matmul", "warning", "pads", "", Span("net.ipynb", cell=1), related=related)
    assert "= also: net.ipynb:cell 4:2, net.ipynb:cell 5:2\n" in repr(Report("v5e", (), (finding,)))
