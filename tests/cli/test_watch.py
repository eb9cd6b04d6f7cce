import signal
import subprocess
import sys
import threading
import time

import pytest

from tpulint.base.dependencies import state_of
from tpulint.base.processes import Descendants
from tpulint.session.watching import Inputs

MODEL = """
    from sizes import WIDTH
    def tpulint_targets():
        x, w = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((8192, WIDTH), (WIDTH, 8192)))
        return {"net": (lambda x, w: (x @ w).max(), (x, w))}
"""


def test_it_reports_after_each_change_on_the_same_worker(project):
    project.model(MODEL)
    project.write("sizes.py", "WIDTH = 300\n")
    command = [sys.executable, "-m", "tpulint", "check", "--watch", "--output-format", "concise"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    (limit := threading.Timer(300, process.terminate)).start()
    workers = Descendants(process.pid)._pages

    def report():
        lines = []
        while "Watching for changes" not in (line := process.stdout.readline()):
            assert line, lines
            lines.append(line)
        return "".join(lines)

    try:
        assert "contracts over 300" in report()
        warm = set(workers())
        project.write("sizes.py", "WIDTH = sum(iter(int, 1))\n")
        while set(workers()) == warm and process.poll() is None:
            time.sleep(0.05)
        project.write("sizes.py", "WIDTH = 200\n")
        assert "contracts over 200" in (text := report())
        assert "timed out" not in text
        project.write("new.py", "def f(:\n")
        assert "new.py:1:7: error[TPU002]" in report()
        project.write("pyproject.toml", "[tool.tpulint]\nignor = []\n")
        assert "Did you mean ignore?" in report()
        project.write("pyproject.toml", "[tool.tpulint]\nignore = ['TPU002', 'TPU1']\n")
        assert report() == "Traced 1 of 1 models in 3 files. No findings.\n"
        assert set(workers()) == warm
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        limit.cancel()
        process.terminate()


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--write-baseline"], "--watch never ends"), (["--pre-commit"], "--watch never ends"), (["--tpu=v9"], "--tpu")],
)
def test_what_no_edit_can_mend_ends_it(project, flags, words):
    result = project.run("check", "--watch", *flags)
    assert result.status == 2
    assert words in result.err


@pytest.mark.parametrize(
    ("name", "text", "counts"),
    [
        ("read.json", "2", True),
        ("read.json", "1", False),
        ("missing.txt", "", True),
        ("listed/new.yaml", "", True),
        ("listed/run.log", "", False),
        ("listed/.model.py.swp", "", False),
        ("tree/deep/new.py", "", True),
        ("tree/env/library.py", "", False),
        ("tree/report.py", "", False),
        ("other.py", "", False),
    ],
)
def test_which_changes_count(project, name, text, counts):
    for each in ("read.json", "listed/old.yaml", "tree/env/pyvenv.cfg"):
        project.write(each, "1")
    inputs = Inputs(time.time_ns())
    names = {"content": "read.json", "presence": "missing.txt", "listing": "listed"}
    keys = [(kind, str(project.root / each)) for kind, each in names.items()]
    inputs.add_read({key: state_of(*key) for key in keys})
    inputs.add_tree(project.root / "tree")
    inputs.ignored = {str(project.root / "tree/report.py")}
    # The kernel stamps files by a coarser clock.
    time.sleep(0.02)
    project.write(name, text)
    assert inputs.have_changed() == counts
