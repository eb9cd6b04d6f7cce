"""Closed pipes, full disks, read-only folders and runs at the same time, each with a real process."""

import json
import os
import resource
import shlex
import subprocess
import sys

import pytest

TPULINT = [sys.executable, "-m", "tpulint"]
SWEEP = "import jax\nfor scale in range(100):\n    jax.jit(lambda x: x * scale)(1.0)\n"
MODEL, CALL = "def f(x, w):\n    return x @ w\n", "f(bf16[4096, 300], bf16[300, 4096])"


def run(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*TPULINT, *words], text=True, **options)


def test_a_closed_pipe_keeps_the_exit_status_and_the_files(project, monkeypatch):
    project.write("sweep.py", SWEEP)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    reader, writer = os.pipe()
    os.close(reader)
    results = [run("--no-trace", "--output-format", each, stdout=writer) for each in ("full", "github")]
    os.close(writer)
    assert [(result.returncode, result.stderr) for result in results] == [(1, "")] * 2
    assert "TPU203" in (project.root / "summary.md").read_text()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="writes to /dev/full")
def test_output_that_does_not_fit_is_an_error(project):
    project.write("sweep.py", SWEEP)
    with open("/dev/full", "w") as full:
        result = run("--no-trace", "--exit-zero", stdout=full)
    assert (result.returncode, "cannot write the output: No space left" in result.stderr) == (2, True)


def test_a_write_that_fails_halfway_keeps_the_old_file_and_shows_the_report(project):
    def with_little_room(*words):
        return run("--no-trace", *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)))

    project.write("sweep.py", SWEEP)
    old = {"report.txt": "the last report", "base.json": '{"version": 1, "findings": []}', "sweep.py": SWEEP}
    for file, text in old.items():
        project.write(file, text)
    report, baseline = with_little_room("-o", "report.txt"), with_little_room("--write-baseline", "base.json")
    assert (report.returncode, "cannot write report.txt" in report.stderr, "TPU203" in report.stdout) == (2, True, True)
    assert (baseline.returncode, "cannot write the baseline base.json" in baseline.stderr) == (2, True)
    assert {path.name: path.read_text() for path in project.root.iterdir()} == old


def test_a_read_only_checkout_is_linted(project):
    # A mount, since permissions do not stop root.
    mount = "mount --bind . . && mount -o remount,bind,ro $PWD && cd $PWD && ! touch probe"
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if sys.platform != "linux" or subprocess.run([*namespace, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    project.write("layers.py", MODEL)
    project.write("model.py", "from layers import f\n")
    command = shlex.join([*TPULINT, "model.py", "--target", CALL])
    result = subprocess.run([*namespace, f"{mount} && {command}"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.startswith("warning[TPU101]")) == (1, True)


def test_runs_at_the_same_time_share_a_cache_and_a_report(project):
    project.write("model.py", MODEL)
    options = ["model.py", "--target", CALL, "--output-format", "json"]
    processes = [subprocess.Popen([*TPULINT, *options, "-o", "report.json"]) for _ in range(3)]
    assert [process.wait() for process in processes] == [1, 1, 1]
    assert json.loads((project.root / "report.json").read_text()) == project.run(*options).report
    assert sorted(path.name for path in project.root.iterdir()) == ["model.py", "report.json"]
