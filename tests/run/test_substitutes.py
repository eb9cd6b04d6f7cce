"""A script job runs the files that were edited in memory, as a file job traces them."""

import compileall
import contextlib
import os
import sys

import pytest

from tpulint.protocol.messages import Job
from tpulint.protocol.observations import Script
from tpulint.session.observing import observe
from tpulint.session.progress import Progress
from tpulint.session.workers import TraceRequest, WorkerPool

LAYERS = "def dense(x):\n    return x[:, :100]\n"
TRAIN = """\
import jax, numpy as np
import layers
def test_step():
    jax.jit(layers.dense)(np.ones((7, 256), "float32"))
if __name__ == "__main__":
    test_step()
"""


def run(project, script, edits):
    substitutes = tuple((os.path.realpath(project.root / name), text.encode()) for name, text in edits.items())
    path = script.command[0] if script.is_module else str(project.root / script.command[0])
    job = Job(path, str(project.root), script=script, substitutes=substitutes)
    with contextlib.closing(WorkerPool(1)) as pool:
        return observe(TraceRequest(job, (sys.executable,), frozenset()), Progress(), pool).run


@pytest.mark.parametrize(
    "script",
    [Script(("train.py",)), Script(("train",), is_module=True), Script(("pytest", "train.py"), is_module=True)],
    ids=lambda script: script.command[0],
)
def test_the_script_and_its_imports_are_substituted(project, script):
    project.write("layers.py", LAYERS)
    project.write("train.py", TRAIN)
    compileall.compile_dir(project.root, quiet=1)
    edits = {"layers.py": "\n\n\n" + LAYERS.replace("100", "128"), "train.py": TRAIN.replace("7", "8")}
    for given, shape, line in ((edits, (8, 128), 4), ({}, (7, 100), 1)):
        (trace,) = run(project, script, given).traces.values()
        assert (trace.program.body.outputs[0].shape, trace.anchor.line) == (shape, line)
    assert [(project.root / name).read_text() for name in edits] == [LAYERS, TRAIN]


def test_a_file_is_substituted_behind_a_link(project):
    (project.root / "layers.py").symlink_to(project.write("shared/real.py", LAYERS))
    project.write("train.py", TRAIN)
    (trace,) = run(project, Script(("train.py",)), {"shared/real.py": LAYERS.replace("100", "128")}).traces.values()
    assert trace.program.body.outputs[0].shape == (7, 128)


def test_a_broken_substitute_fails_at_its_own_line(project):
    project.write("layers.py", LAYERS)
    project.write("train.py", TRAIN)
    failure = run(project, Script(("train.py",)), {"layers.py": LAYERS + "def (\n"}).failed.failure
    assert failure.reason.startswith("SyntaxError")
    assert failure.frames[0][:2] == (str(project.root / "layers.py"), 3)
