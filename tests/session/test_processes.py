"""Whatever a model or the user does to a run, it ends, and leaves no process and no file behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def named(name):
    """The live processes that have taken this name."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            facts = path.read_text()
        except OSError:
            continue
        if f"({name}) " in facts and f"({name}) Z" not in facts:
            found.append(path.parent.name)
    return found


@pytest.fixture
def name():
    return f"model-{os.urandom(4).hex()}"


def daemon(name):
    """Code that leaves a process outside its parent's session. It goes through libc, past the guard."""
    return f"""
        import ctypes, time
        libc = ctypes.PyDLL(None)
        def leave_a_daemon():
            libc.prctl(15, b"{name}", 0, 0, 0)
            if not libc.fork():
                libc.setsid()
                libc.fork() or libc.sleep(600)
                libc._exit(0)
    """


def test_forks_and_floods_leave_nothing_behind(project, name):
    project.model(
        daemon(name)
        + """
        import os
        def detaches(x):
            leave_a_daemon()
            return x @ x
        def returns_twice(x):
            libc.fork()
            return x @ x
        def floods(x):
            for _ in range(300):
                print("x" * 2**20), os.write(2, b"x" * 2**20)
            return x @ x
    """
    )
    result = project.targets(*(f"{function}(f32[128, 128])" for function in ("detaches", "returns_twice", "floods")))
    assert [target["matmul_flops"] for target in result.report["targets"]] == [2 * 128**3] * 3
    assert len(result.out + result.err) < 20_000
    wait_until(lambda: not named(name))


def test_a_model_that_eats_memory_is_stopped_and_named(project):
    project.write("pyproject.toml", "[tool.tpulint]\nmax-memory = 0.5\n")
    project.model("import time\ndef f(x):\n    heap = [b'x' * 2**26 for _ in range(12)]\n    time.sleep(60)\n")
    (finding,) = project.targets("f(f32[8])").findings("TPU001")
    assert "f(f32[8]): it took over 0.5 GiB of memory" in finding["message"]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_ends_every_process_and_keeps_the_old_files(project, name, sent, status):
    project.model(daemon(name) + "\n        def f(x):\n            leave_a_daemon(), time.sleep(600)")
    old = {"report.txt": "the last report", "base.json": '{"version": 1, "findings": []}'}
    for file, text in old.items():
        project.write(file, text)
    (scratch := project.root / "scratch").mkdir()
    options = ["model.py", "--target", "f(f32[8])", "-o", "report.txt", "--write-baseline", "base.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "tpulint", *options],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
    ) as process:
        wait_until(lambda: len(named(name)) > 1)
        process.send_signal(sent)
        assert (process.communicate()[1], process.returncode) == (b"", status)
    wait_until(lambda: not named(name) and not list(scratch.iterdir()))
    assert {file: (project.root / file).read_text() for file in old} == old


def test_a_lone_file_is_traced_past_two_crashes_and_its_daemon_is_ended(project, name):
    """In a process of its own, since the `project` fixture's servers always expect more jobs."""
    project.model(
        daemon(name)
        + "\n        def f(x):\n            return ctypes.string_at(0) if leave_a_daemon() or len(x) < 9 else x @ x"
    )
    options = [word for rows in (7, 8, 128) for word in ("--target", f"f(f32[{rows}, {rows}])")]
    command = [sys.executable, "-m", "tpulint", "model.py", "--output-format", "json", *options]
    targets = json.loads(subprocess.run(command, capture_output=True).stdout)["targets"]
    assert [target["reason"] for target in targets] == ["its process was killed by SIGSEGV"] * 2 + [None]
    assert targets[2]["matmul_flops"] == 2 * 128**3
    wait_until(lambda: not named(name))
