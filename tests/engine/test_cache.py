"""A stale "clean" is the worst result, so each thing that a trace reads is changed in turn."""

import os
from pathlib import Path

import pytest

from tpulint.engine import workers

MODEL = """
    import glob, json, os
    import layers
    def width():
        extra = 128 * (len(glob.glob("experts/*")) + os.path.exists("wide") + int(os.environ.get("MORE", 0)))
        return json.load(open("config.json"))["width"] + layers.EXTRA + extra
    def f(x):
        return x @ jnp.zeros((128, width()))
"""


@pytest.fixture
def traces(monkeypatch):
    started, real = [], workers._trace_file
    monkeypatch.setattr(workers, "_trace_file", lambda *arguments: started.append(1) or real(*arguments))
    return started


def test_every_input_is_seen_and_nothing_else_costs_a_trace(project, traces, monkeypatch):
    def width(*options):
        (target,) = project.targets("f(f32[128, 128])", options=options).targets.values()
        return target["matmul_flops"] // (2 * 128 * 128), len(traces)

    def rewrite(name, text):
        """With the same size and time, as a checkout can leave it."""
        before = (project.root / name).stat()
        os.utime(project.write(name, text), ns=(before.st_atime_ns, before.st_mtime_ns))

    project.model(MODEL)
    project.write("layers.py", "EXTRA = 0\n")
    project.write("config.json", '{"width": 128}')
    project.write("experts/a", "")
    assert [width(), width("--ignore", "TPU3"), width("--no-cache")] == [(256, 1), (256, 1), (256, 2)]
    changes = [
        lambda: rewrite("layers.py", "EXTRA = 8\n"),
        lambda: rewrite("config.json", '{"width": 256}'),
        lambda: project.write("experts/b", ""),
        lambda: project.write("wide", ""),
        lambda: monkeypatch.setenv("MORE", "1"),
        lambda: project.write("layers/__init__.py", "EXTRA = 16\n"),
    ]
    assert [(change(), width()[0])[1] for change in changes] == [264, 392, 520, 648, 776, 784]
    for entry in Path(os.environ["TPULINT_CACHE_DIR"]).iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [width(), width()] == [(784, 9), (784, 9)]


def test_a_cache_that_cannot_be_written_is_no_error(project, monkeypatch):
    monkeypatch.setenv("TPULINT_CACHE_DIR", str(project.write("file", "") / "below"))
    project.model("def f(x):\n    return x @ x\n")
    assert project.targets("f(f32[128, 128])").status == 0
