"""Imports jax once, then forks a fresh process for each file.

The engine writes one scratch folder's path to a line. The job is in that folder, and the events and the output go
there too, so they outlive a crash. The server answers with the exit status of the file's process.
"""

import contextlib
import faulthandler
import functools
import importlib
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

OLDEST_JAX = (0, 10, 2)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _import_libraries(sys.argv[1:])
    answers.write(b"ready\n")
    for line in requests:
        scratch = Path(os.fsdecode(line.rstrip(b"\n")))
        if not hasattr(os, "fork"):
            _work(scratch)
        with warnings.catch_warnings():
            # jax warns of any fork, but it has started no thread before it has a backend.
            warnings.simplefilter("ignore")
            child = os.fork()
        if not child:
            answers.close()
            threading.Thread(target=_end_with_engine, args=(requests.fileno(),), daemon=True).start()
            _work(scratch)
        answers.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _import_libraries(optional: list[str]) -> None:
    try:
        import jax
    except Exception as error:
        sys.exit("it has no jax" if getattr(error, "name", "") == "jax" else f"its jax fails to import: {error}")
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:3])) < OLDEST_JAX:
        sys.exit(f"it has jax {jax.__version__}, and tpulint needs {'.'.join(map(str, OLDEST_JAX))} or later")
    importlib.import_module("tpulint.worker.job")
    for name in optional:
        # A broken library is reported by the file that imports it, at its line.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def _end_with_engine(requests: int) -> None:
    """The engine sends nothing during a job, so this read returns only when the engine is gone."""
    os.read(requests, 1)
    os.killpg(0, signal.SIGKILL)


def _work(scratch: Path) -> NoReturn:
    from tpulint.worker.job import run_job

    status = 0
    try:
        output = os.open(scratch / "output", os.O_WRONLY | os.O_CREAT)
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        faulthandler.enable(output)
        if hasattr(faulthandler, "register"):
            faulthandler.register(signal.SIGUSR1, output)
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
        with (scratch / "events").open("wb", buffering=0) as events:
            folder, job = pickle.loads((scratch / "job").read_bytes())
            os.chdir(folder)
            send = functools.partial(pickle.dump, file=events, protocol=5)
            if job.script:
                from tpulint.worker.observe import run_script

                run_script(job, job.script, scratch, send)
            run_job(job, scratch, send)
            pickle.dump(None, events)
    except BaseException:
        (scratch / "fault").write_text(traceback.format_exc(), encoding="utf-8")
        status = 1
    # The user's exit handlers and threads are part of their job, so they do not get to run.
    os._exit(status)
