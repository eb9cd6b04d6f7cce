"""Imports jax once, then forks a fresh process for each file.

The session writes one scratch folder's path to a line. The job is in that folder, and the events and the output go
there too, so they outlive a crash. The server answers with the exit status of the file's process.

Each page that a fork writes to is copied while the server holds it too. So a server with one job (`--once`) lets go of
jax after the fork, by starting anew as a small process that only waits (`--wait`).

An empty line cancels the job. After a job whose folder says that it is warm, the server imports that job's libraries.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import BinaryIO, NoReturn

from tpulint.base.dependencies import Dependencies
from tpulint.base.processes import Descendants
from tpulint.protocol.messages import CANNOT_WRITE, Event, GuardKind
from tpulint.protocol.warming import CANCEL, IMPORTED_FILE, NOT_SHAREABLE, OUT_OF_DATE, WARM_FILE, shareable
from tpulint.worker.compat.version import why_jax_is_unusable
from tpulint.worker.guard import bytecode
from tpulint.worker.guard.choice import strongest_guard
from tpulint.worker.runtime.base_imports import import_from_base

_PR_SET_CHILD_SUBREAPER = 36
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.argv[1:2] == ["--wait"]:
        _await_job(int(sys.argv[2]), Path(sys.argv[3]), Descendants(os.getpid()), requests, answers)
        return
    import_from_base()
    is_once = sys.argv[1:2] == ["--once"]
    # While this process is small, and quick to fork.
    guard = strongest_guard()
    # Imports and traces make many objects and little garbage, and a collection copies the pages that forks share.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if reason := why_jax_is_unusable():
        sys.exit(reason)
    importlib.import_module("tpulint.worker.job")
    _import_optional(sys.argv[1 + is_once :])

    from tpulint.worker.runtime.reading import installed

    at_start, descendants = installed(), Descendants(os.getpid())
    if sys.platform == "linux":
        # A process that leaves its parent and its session then stays below this one.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if hasattr(signal, "SIGUSR1"):
        # It asks the whole group where the job is.
        signal.signal(signal.SIGUSR1, lambda *_: None)
    answers.write(b"ready\n")
    for line in requests:
        if line == CANCEL:
            # Its job had just ended.
            continue
        scratch = Path(os.fsdecode(line.rstrip(b"\n")))
        if is_warm := (scratch / WARM_FILE).exists():
            before, at_start = at_start, installed()
            if _stamps(before) != _stamps(at_start):
                answers.write(OUT_OF_DATE)
                return
        if not hasattr(os, "fork"):
            _run_in_child(scratch, at_start, guard)
        with warnings.catch_warnings():
            # jax warns of any fork, but it has started no thread before it has a backend.
            warnings.simplefilter("ignore")
            child = os.fork()
        if not child:
            answers.close()
            _run_in_child(scratch, at_start, guard)
        if is_once:
            _become_waiter(child, scratch, requests, answers)
        imported = _await_job(child, scratch, descendants, requests, answers)
        if is_warm and imported - {NOT_SHAREABLE, *sys.modules}:
            _import_optional(sorted(imported))
            at_start = installed() | _stamps(at_start)


def _stamps(states: Dependencies) -> Dependencies:
    """Of what this process has loaded. A folder's listing is read anew by each import."""
    return {key: state for key, state in states.items() if key[0] == "stamp"}


def _become_waiter(child: int, scratch: Path, requests: BinaryIO, answers: BinaryIO) -> NoReturn:
    os.dup2(requests.fileno(), 0)
    os.dup2(answers.fileno(), 1)
    # A handler would not outlast the exec.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    # Without `site`, whose customisations may print into the answers.
    os.execv(sys.executable, [sys.executable, "-S", sys.argv[0], "--wait", str(child), str(scratch)])


def _await_job(child: int, scratch: Path, descendants: Descendants, requests: BinaryIO, answers: BinaryIO) -> set[str]:
    """Gives the libraries that it imported."""
    status = _wait_for(child, requests)
    descendants.kill()
    if status is None:
        for work in scratch.glob("copy/work*/work"):
            # An overlay leaves it closed even to its owner.
            work.chmod(0o700)
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
    bytecode.put_in_place(scratch)
    imported = (scratch / IMPORTED_FILE).read_text() if (scratch / IMPORTED_FILE).exists() else ""
    answers.write(b"%d\n" % (status or 0))
    return set(imported.split())


def _import_optional(libraries: list[str]) -> None:
    for name in libraries:
        # A broken library is reported by the file that imports it, at its line.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()


def _wait_for(child: int, requests: BinaryIO) -> int | None:
    """Its exit status, or None if the session is gone. During a job the session can only cancel it."""
    while True:
        # Any child, so that adopted ones do not linger as zombies.
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        if not ended and select.select([requests], [], [], 0.01)[0]:
            if requests.readline() != CANCEL:
                return None
            os.kill(child, signal.SIGKILL)


def _run_in_child(scratch: Path, at_start: Dependencies, guard: GuardKind) -> NoReturn:
    from tpulint.worker.job import run_job

    status, pid, environment = 0, os.getpid(), dict(os.environ)

    def send(event: Event | None) -> None:
        if os.getpid() != pid:
            # A fork that has run on past the user's code.
            os._exit(0)
        data = pickle.dumps(event, protocol=5)
        try:
            if event is None:
                imported.write(" ".join(shareable(list(sys.modules), environment, os.environ)).encode())
            events.write(data)
            events.flush()
        except OSError:
            os._exit(CANNOT_WRITE)

    try:
        output = os.open(scratch / "output", os.O_WRONLY | os.O_CREAT)
        events, imported = (scratch / "events").open("wb"), (scratch / IMPORTED_FILE).open("wb", buffering=0)
    except OSError:
        os._exit(CANNOT_WRITE)
    try:
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        faulthandler.enable(output)
        if hasattr(faulthandler, "register"):
            faulthandler.register(signal.SIGUSR1, output)
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
        folder, job = pickle.loads((scratch / "job").read_bytes())
        os.chdir(folder)
        run_job(job, scratch, send, at_start, guard)
        send(None)
    except BaseException:
        status = 1
        with contextlib.suppress(OSError):
            (scratch / "fault").write_text(traceback.format_exc(), encoding="utf-8")
    # The user's exit handlers and threads are part of their job, so they do not get to run.
    os._exit(status)
