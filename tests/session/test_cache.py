"""A stale "clean" is the worst result, so each thing that a trace reads is changed in turn."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tpulint.session import linting, workers

MODEL = """
    import glob, json, os
    import layers
    def width():
        extra = 128 * (len(glob.glob("experts/*")) + os.path.exists("wide") + int(os.environ.get("MORE", 0)))
        return json.load(open("config.json"))["width"] + layers.EXTRA + extra
    def f(x):
        return x @ jnp.zeros((128, width()))
"""
WATCH_IMPORTS = """
    import os, sys
    log = os.open(os.environ["IMPORTS"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    sys.addaudithook(lambda event, args: event == "import" and os.write(log, f"{args[0]} ".encode()))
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


def test_findings_follow_edits_to_the_files_that_the_rules_looked_at(project):
    def found():
        return sorted((f["code"], f["path"], f["line"]) for f in project.check("--no-trace", "train.py").findings())

    project.model("from steps import step\nfor n in range(100):\n    step(jnp.ones(n))\n", "train.py")
    absent = found()
    project.model("@jax.jit\ndef step(x):\n    return x[x > 0]\n", "steps.py")
    both = found()
    project.model("@jax.jit\ndef step(x):\n    return x[x > 0]  # tpulint: ignore\n", "steps.py")
    assert [[code for code, *_ in each] for each in (absent, both, found())] == [
        ["TPU202"],
        ["TPU201", "TPU202"],
        ["TPU202"],
    ]


def test_settings_and_comments_that_change_no_trace_still_change_the_findings(project):
    def alarms():
        return project.targets("f(bf16[1024, 300], bf16[300, 1024])").alarms

    project.model("from layers import f\n")
    project.write("layers.py", "def f(x, w):\n    return x @ w\n")
    assert alarms() == [("TPU101", 2)]
    for setting in ("thresholds = {padding-share = 0.9}", "per-file-ignores = {'layers.py' = ['TPU1']}"):
        project.write("pyproject.toml", f"[tool.tpulint]\n{setting}")
        assert alarms() == []
    project.write("pyproject.toml", "")
    assert alarms() == [("TPU101", 2)]
    project.write("layers.py", "def f(x, w):\n    return x @ w  # tpulint: ignore\n")
    assert alarms() == []


def test_reads_that_open_no_file_in_python_are_seen(project, monkeypatch):
    def width():
        (target,) = project.targets("f(f32[128, 128])").targets.values()
        return target["matmul_flops"] // (2 * 128 * 128)

    project.model("""
        import ctypes, os
        def f(x):
            libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(64)
            native = libc.read(libc.open(b"vocab.model", 0), buffer, 64)
            experts = sum(name.startswith("EXPERT_") for name in os.environ)
            return x @ jnp.zeros((128, native + os.path.getsize("rows") + experts))
    """)
    project.write("vocab.model", "a")
    project.write("rows", "a")
    changes = [
        lambda: None,
        lambda: project.write("vocab.model", "ab"),
        lambda: project.write("rows", "ab"),
        lambda: monkeypatch.setenv("EXPERT_1", ""),
    ]
    assert [(change(), width())[1] for change in changes] == [2, 3, 4, 5]


def test_a_cached_run_gives_the_same_bytes_and_imports_neither_jax_nor_the_cost_model(project, checkout, monkeypatch):
    def run(seed, *options):
        command = [sys.executable, "-m", "tpulint", "-v", *options]
        return subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONHASHSEED": seed})

    shutil.copy(checkout / "fixtures/linen_encoder.py", project.root)
    shutil.copy(checkout / "fixtures/tensor_train.py", project.root)
    project.write("hooks/sitecustomize.py", WATCH_IMPORTS)
    monkeypatch.setenv("PYTHONPATH", str(project.root / "hooks"))
    monkeypatch.setenv("IMPORTS", str(log := Path(os.environ["TPULINT_CACHE_DIR"], "imports")))
    other_seed, first = run("1", "--no-cache"), run("2")
    assert {"jax", "tpulint.cost.timeline"} <= set(log.read_text().split())
    log.unlink()
    assert (first.returncode, other_seed.stdout, run("2").stdout) == (1, first.stdout, first.stdout)
    assert {"jax", "tpulint.cost.timeline"}.isdisjoint(log.read_text().split())


def test_a_model_is_not_linted_again_for_an_edit_to_an_unrelated_neighbour(project, checkout, monkeypatch):
    linted, real = [], linting._lint
    monkeypatch.setattr(linting, "_lint", lambda *arguments, **options: linted.append(1) or real(*arguments, **options))
    shutil.copy(checkout / "fixtures/linen_encoder.py", project.root)
    for text in ("Module = 1\n", "Module = 2\n"):
        project.write("other.py", text)
        assert project.check("linen_encoder.py").alarms == [("TPU101", 15)]
    assert len(linted) == 1
