"""The session's handle on one worker process."""

import contextlib
import errno
import os
import pickle
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Literal, NamedTuple

from tpulint.base.errors import UsageError
from tpulint.base.processes import Descendants
from tpulint.hardware.topologies import OFFLINE
from tpulint.ir.program import Frame
from tpulint.protocol.compiling import STATUS_FILE
from tpulint.protocol.messages import CANNOT_WRITE, GUARD_VARIABLE, GUARDS, Event, Failure, Guarded, GuardKind, Job
from tpulint.protocol.observations import SNAPSHOT_REQUEST
from tpulint.protocol.warming import CANCEL, IMPORTED_FILE, NOT_SHAREABLE, OUT_OF_DATE, WARM_FILE
from tpulint.session.interpreter import how_to_get_jax

_BOOT = Path(__file__).parents[1] / "worker" / "boot.py"
_LONGEST_START, _LONGEST_TALLY = 300, 5
_MOST_PRINTED, _MOST_KEPT = 20_000, 64 * 2**20
_NO_SCRATCH, _MAKE_ROOM = "cannot write temporary files", "Free some space, or set TMPDIR to a folder that has some."
_ENVIRONMENT = {
    # Tracing needs no accelerator, but the user's code may load libtpu all the same.
    **OFFLINE,
    # The frames that jax hides tell which construct failed.
    "JAX_TRACEBACK_FILTERING": "off",
    "JAX_DISABLE_JIT": "0",
    "JAX_ENABLE_COMPILATION_CACHE": "0",
    "MPLBACKEND": "Agg",
    "PYTHONHASHSEED": "0",
}


class WorkerFault(Exception):
    """A bug in tpulint itself, with the worker's traceback."""


class Cancelled(BaseException):
    """A newer edit has made the work useless. Like Ctrl-C, it is no fault for `except Exception` to report."""


class Warm(NamedTuple):
    """The terms of a job in an editor or a watch, whose server outlives it."""

    cancelled: threading.Event
    folder: str
    """In which the user's code runs."""


class Attempt(NamedTuple):
    events: list[Event]
    death: Failure | None
    """Why the process ended before it had finished."""
    printed: str = ""
    """The end of a script's output, or of the compiler's."""
    cut_short: Literal["timeout", "interrupt", "memory"] | None = None

    @property
    def guard(self) -> GuardKind | None:
        return next((event.kind for event in self.events if isinstance(event, Guarded)), None)


class Server:
    def __init__(self, candidates: Sequence[str], preload: Collection[str], *, expects_one_job: bool = False) -> None:
        """One that `expects_one_job` takes less memory, and has to import jax again if a second comes."""
        self._candidates, self._preload, self._is_once = candidates, sorted(preload), expects_one_job
        self._process: subprocess.Popen[bytes] | None = None
        self._reader = ThreadPoolExecutor(1)
        self._closed = False
        self._variables: dict[str, str] = {}
        self._starting = threading.Lock()
        self.python: str | None = None
        self.passed_over: list[str] = []
        """Why the interpreters before `python` could not be used."""

    @property
    def why_passed_over(self) -> tuple[str, ...]:
        return tuple(f"{why}, so {self.python} was used" for why in self.passed_over)

    def _answer(self) -> Future[bytes]:
        assert self._process and self._process.stdout
        return self._reader.submit(self._process.stdout.readline)

    def _start(self) -> None:
        if (asked := os.environ.get(GUARD_VARIABLE)) and asked not in GUARDS:
            raise UsageError(f"{GUARD_VARIABLE} is {asked!r}. Unset it, or set it to one of {', '.join(GUARDS)}.")
        if not self.python:
            self.passed_over = []
        for python in [self.python] if self.python else self._candidates:
            if self._closed:
                raise Cancelled
            with tempfile.TemporaryFile() as errors:
                try:
                    self._launch(python, errors.fileno())
                except OSError as error:
                    self.passed_over.append(f"{python}: {error.strerror}")
                    continue
                errors.seek(0)
                if self._process:
                    self.python = python
                    return
                complaint = errors.read().decode(errors="replace").strip().splitlines()
                self.passed_over.append(f"{python}: {complaint[-1] if complaint else 'it did not start'}")
        raise UsageError(f"cannot trace under {'; nor under '.join(self.passed_over)}. {how_to_get_jax()}")

    def _launch(self, python: str, errors: int) -> None:
        self._process = subprocess.Popen(
            [python, str(_BOOT), *["--once"] * self._is_once, *self._preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | self._variables | _ENVIRONMENT,
            start_new_session=True,
        )
        # A `sitecustomize` may print before the worker gets to.
        while not self._closed and wait([answer := self._answer()], _LONGEST_START).done and answer.result():
            if answer.result().endswith(b"ready\n"):
                return
        self._stop()

    def start(self, job: Job) -> None:
        """Unless it is ready for such a job. Another thread may call this ahead of time."""
        variables = dict(job.script.environment if job.script else ())
        with self._starting:
            # Python and jax read their variables as they start. And a death while idle is no fault of this job.
            if variables != self._variables or (self._process and self._process.poll() is not None):
                self._stop()
                self._variables = variables
            if not self._process:
                self._start()

    def run(self, job: Job, on_compile: Callable[[str], None] = lambda _: None, warm: Warm | None = None) -> Attempt:
        """The timeout is for each step: loading the file, tracing a target or compiling one. A script is one step."""
        try:
            while True:
                self.start(job)
                with tempfile.TemporaryDirectory(prefix="tpulint-", ignore_cleanup_errors=True) as scratch:
                    if attempt := self._run(job, Path(scratch), on_compile, warm):
                        return attempt
                self._stop()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG, errno.ENOENT):
                raise
            raise UsageError(f"{_NO_SCRATCH} ({error.strerror}). {_MAKE_ROOM}") from None

    def _run(self, job: Job, scratch: Path, on_compile: Callable[[str], None], warm: Warm | None) -> Attempt | None:
        """None if it takes a new server."""
        process = self._process
        if not process or (warm and warm.cancelled.is_set()):
            raise Cancelled
        (scratch / "job").write_bytes(pickle.dumps((warm.folder if warm else os.getcwd(), job), protocol=5))
        if warm:
            (scratch / WARM_FILE).touch()
        _send(process, os.fsencode(scratch) + b"\n")
        answer = self._answer()
        try:
            cut_short = _wait_for(answer, scratch, job, on_compile, Descendants(process.pid), warm)
        except Cancelled:
            _send(process, CANCEL)
            if not wait([answer], _LONGEST_TALLY).done:
                self._stop()
            raise
        if warm and not cut_short and (answer.result() == OUT_OF_DATE or not self._learn(scratch)):
            return None
        if cut_short:
            if job.script:
                _ask_for_tally(scratch / SNAPSHOT_REQUEST)
            self._ask_where()
            self._stop()
            ending = f"it was still running after {job.timeout:g} s, so it timed out (--timeout sets the limit)"
            if cut_short == "memory":
                ending = f"it took over {job.max_memory:g} GiB of memory, so it was stopped (see --max-memory)"
        elif not answer.result():
            ending = _ending(process.wait())
            self._stop()
        elif int(answer.result()) == CANNOT_WRITE:
            raise UsageError(f"{_NO_SCRATCH}. {_MAKE_ROOM}")
        else:
            ending = _ending(int(answer.result()))
        if self._is_once:
            self._is_once = False
            self._stop()
        if (scratch / "fault").exists():
            raise WorkerFault((scratch / "fault").read_text(encoding="utf-8"))
        events, finished = _read_events(scratch / "events")
        death = None if finished else Failure(ending, _last_frames(scratch, job))
        return Attempt(events, death, _tail(scratch / "printed"), None if finished else cut_short)

    def _learn(self, scratch: Path) -> bool:
        """Notes what to import ahead of the next job. False if this one needed to import its libraries itself."""
        imported = _tail(scratch / IMPORTED_FILE).split()
        if NOT_SHAREABLE in imported:
            preloaded, self._preload = self._preload, []
            return not preloaded
        self._preload = sorted({*self._preload, *imported})
        return True

    def _ask_where(self) -> None:
        """The worker answers this signal with its stack."""
        if self._process and hasattr(signal, "SIGUSR1"):
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGUSR1)
            time.sleep(0.2)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            Descendants(process.pid).kill()
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                for pipe in filter(None, (process.stdin, process.stdout)):
                    pipe.close()

    def close(self) -> None:
        self._closed = True
        self._stop()
        self._reader.shutdown(wait=False)


def _send(process: "subprocess.Popen[bytes]", line: bytes) -> None:
    assert process.stdin
    # The server may have died, or been closed by another thread.
    with contextlib.suppress(BrokenPipeError, ValueError):
        process.stdin.write(line)
        process.stdin.flush()


def _wait_for(
    answer: Future[bytes],
    scratch: Path,
    job: Job,
    on_compile: Callable[[str], None],
    processes: Descendants,
    warm: Warm | None,
) -> Literal["timeout", "interrupt", "memory"] | None:
    size, deadline = 0, time.monotonic() + job.timeout
    events, announced = scratch / "events", ""
    try:
        while not wait([answer], 0.1).done:
            if warm and warm.cancelled.is_set():
                raise Cancelled
            if not job.script and events.exists() and events.stat().st_size != size:
                size, deadline = events.stat().st_size, time.monotonic() + job.timeout
            if job.compile and (status := _tail(scratch / STATUS_FILE)).endswith("\n") and status != announced:
                announced = status
                on_compile(f"{status.rstrip()} for {job.compile.chip}")
                deadline = time.monotonic() + job.timeout
            _drop_flood(scratch / "printed")
            if time.monotonic() > deadline:
                return "timeout"
            # A script's own data, and the compiler, may need any amount.
            if not job.script and not announced and processes.largest_memory() > job.max_memory * 2**30:
                return "memory"
    except KeyboardInterrupt:
        if not job.script or warm:
            raise
        return "interrupt"
    return None


def _drop_flood(printed: Path) -> None:
    """Only its end is ever shown, and the rest could fill the disk."""
    with contextlib.suppress(OSError):
        if printed.stat().st_size > _MOST_KEPT:
            os.truncate(printed, 0)


def _ask_for_tally(request: Path) -> None:
    """A script that is stuck in native code cannot answer, and then its last Tally stands."""
    request.touch()
    deadline = time.monotonic() + _LONGEST_TALLY
    while request.exists() and time.monotonic() < deadline:
        time.sleep(0.05)


def _tail(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - _MOST_PRINTED))
        return stream.read().decode(errors="replace")
    return ""


def _ending(status: int) -> str:
    if status >= 0:
        return f"the code ended its process, with exit status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"its process was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


def _read_events(path: Path) -> tuple[list[Event], bool]:
    events: list[Event] = []
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as stream:
        while event := pickle.load(stream):
            events.append(event)
        return events, True
    return events, False


def _last_frames(scratch: Path, job: Job) -> tuple[Frame, ...]:
    """The project's frames in the stack that the worker wrote as it hung or crashed."""
    output = scratch / "output"
    stack = output.read_text(errors="replace") if output.exists() else ""
    # faulthandler writes only ASCII.
    stack = re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})", lambda escape: chr(int(escape[1][1:], 16)), stack)
    frames = (Frame(path, int(line)) for path, line in re.findall(r'File "(.+)", line (\d+)', stack))
    ours = str(_BOOT.parents[1])
    return tuple(
        frame
        for frame in frames
        if frame.path == job.path
        or (frame.path.startswith(job.root) and "-packages" not in frame.path and not frame.path.startswith(ours))
    )
