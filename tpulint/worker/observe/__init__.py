"""Runs the user's script, with every jitted call traced and answered with zeros."""

import contextlib
import os
import pkgutil
import runpy
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from jax.extend.source_info_util import register_exclusion

from tpulint.ir.program import Frame
from tpulint.protocol.messages import Event, Failure, Job, Read, Trace
from tpulint.protocol.observations import AT_ERROR, SNAPSHOT_REQUEST, Script, Tally
from tpulint.worker.compat import dispatch
from tpulint.worker.compiling import CompileQueue
from tpulint.worker.compiling.estimates import answer_compiles
from tpulint.worker.guard.install import Guard
from tpulint.worker.observe import placeholders, retries
from tpulint.worker.observe.callers import find_callers
from tpulint.worker.observe.checkpoints import guard_checkpoints
from tpulint.worker.observe.configs import watch_configs
from tpulint.worker.observe.eager_gradients import watch_eager_gradients
from tpulint.worker.observe.keras_script import prepare_keras
from tpulint.worker.observe.recorder import Recorder
from tpulint.worker.observe.remedied import go_past_known_faults
from tpulint.worker.observe.standins import StandIns
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.substitutes import run_substitutes
from tpulint.worker.runtime import surroundings
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.frames import HOOK_FOLDERS, claim, is_user_file, module_files
from tpulint.worker.runtime.reading import Reads

_Send = Callable[[Event | None], None]
_SNAPSHOT_SECONDS = 0.25
# These keep libraries away from dashboards, and away from file code that is not Python's.
_ENVIRONMENT = {"WANDB_MODE": "disabled", "EPATH_USE_TF": "0"}
# Without these, their libraries retry a download for minutes.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "NO_GCE_CHECK": "true"}


class _Run:
    def __init__(self, job: Job, script: Script, scratch: Path, send: _Send, guard: Guard, reads: Reads | None) -> None:
        self._reads = reads
        self._job, self._script, self._send = job, script, send
        self._lock, self._process = threading.RLock(), os.getpid()
        self._to_compile = CompileQueue(job.compile, scratch, self.send) if job.compile else None
        self._guard, self._configs = guard, watch_configs(scratch)
        self._request = scratch / SNAPSHOT_REQUEST
        self._first_fault: Failure | None = None
        """One that would have ended the script, and that the run went past."""
        self._stand_ins = StandIns(job, script, self._stop_at_error, self._go_past)
        self._recorder = Recorder(job, script, self.send, self.finish, self._stand_ins)

    def send(self, event: Event | None) -> None:
        # A data loader's forks share the events file.
        if os.getpid() == self._process:
            with self._lock:
                self._send(event)

    def install(self) -> None:
        # So that jax's errors name the user's line, and not a hook's.
        for folder in HOOK_FOLDERS:
            register_exclusion(folder)
        dispatch.intercept(self._recorder.answer)
        answer_compiles(self._job, self._recorder.answer, self._recorder.compiles.note_lowered)
        placeholders.keep_device_put_unbacked()
        if not self._script.execute:
            placeholders.keep_sharded_fills_unbacked()
        prepare_keras(self._script, LEDGER.note)
        self._recorder.reads.watch()
        self._recorder.transfers.watch()
        is_contained = self._guard.kind == "namespace" and not self._script.allow_network
        guard_checkpoints(self._stop_at_checkpoint, is_contained=is_contained)
        self._stand_ins.install()
        go_past_known_faults(self._go_past)
        retries.watch_for_network(self._script, self._retry)
        watch_eager_gradients(self._recorder, self._stand_ins)
        threading.Thread(target=self._send_snapshots, daemon=True).start()

    def _tally(self) -> Tally:
        return replace(
            self._recorder.tally(),
            diverted=tuple(self._guard.changed()),
            configs=self._configs(),
            files=tuple(map(os.path.abspath, filter(is_user_file, module_files()))),
            stood_in=tuple(LEDGER.stood_in),
            ignored_data=bool(LEDGER.data.batch) and not self._stand_ins.settler.used_declared,
        )

    def _send_snapshots(self) -> None:
        """Sends the counts as they change, so that a crash, a timeout or Ctrl-C loses nothing."""
        last = None
        while True:
            time.sleep(_SNAPSHOT_SECONDS)
            is_last = self._request.exists()
            with self._lock:
                if (tally := self._tally()) != last:
                    self.send(last := tally)
            if is_last:
                self._request.unlink()
            self._recorder.stop_if_starved(sys._current_frames().get(threading.main_thread().ident or 0))

    def _go_past(self, failure: Failure) -> None:
        if not self._first_fault:
            self._first_fault = replace(failure, was_passed=True)
            self._send_failure(self._first_fault)

    def _retry(self, script: Script | None) -> None:
        if script and not self._recorder.training_sites:
            self.finish(AT_ERROR, retry=script)

    def _stop_at_error(self, error: BaseException) -> NoReturn:
        failure = self._stand_ins.explain(error)
        if self._recorder.training_sites and self._stand_ins.may_have_caused(error):
            # The step has been seen, and nothing that the user could mend stopped the script.
            ending = f"at an error that comes of a stand-in, so what follows was not seen: {failure.reason}"
            self.finish(ending, stopped_at=failure.frames[0] if failure.frames else None)
        self._retry(retries.after_error(error, self._script))
        self.fail(failure)

    def _stop_at_checkpoint(self, function: str, why: str) -> NoReturn:
        where = find_callers().user[:1]
        self.finish(f"at {function}, {why}", stopped_at=where[0] if where else None)

    def finish(self, ending: str | None, **more: Any) -> NoReturn:
        """Ends the process at once: the script's `finally` blocks and exit handlers would save and upload."""
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        if os.getpid() == self._process:
            self._lock.acquire()
            self._recorder.compiles.record_uncalled()
            self.send(replace(self._tally(), ending=ending, **more))
            if self._reads:
                self.send(Read(self._reads.so_far()))
            if self._to_compile:
                for (site, _), traced in list(self._recorder.compiles.jaxprs.items()):
                    self._to_compile.add(site.function, traced)
                self._to_compile.compile_all()
            self.send(None)
        os._exit(0)

    def _send_failure(self, failure: Failure) -> None:
        name = self._script.command[0] if self._script.is_module else os.path.basename(self._job.path)
        self.send(Trace(name, self._job.path, "observed", Frame(self._job.path, 1), failure=failure))

    def fail(self, failure: Failure) -> NoReturn:
        if self._first_fault:
            ending = f"at an error after that one: {failure.reason}"
            self.finish(ending, stopped_at=failure.frames[0] if failure.frames else None)
        self._send_failure(failure)
        self.finish(AT_ERROR)

    def run(self) -> NoReturn:
        name = self._script.command[0]
        sys.argv = list(self._script.command)
        try:
            if self._script.is_module and ":" in name:
                sys.exit(pkgutil.resolve_name(name)())
            elif self._script.is_module:
                sys.path.insert(0, os.getcwd())
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                claim(self._job.path)
                sys.path.insert(0, os.path.dirname(os.path.realpath(self._job.path)))
                runpy.run_path(self._job.path, run_name="__main__")
        except SystemExit as error:
            if error.code == 1 and self._script.is_module and name in ("pytest", "unittest"):
                self.finish(None, failed_tests=True)
            if error.code:
                self.fail(describe(error))
        except BaseException as error:
            self._stop_at_error(error)
        self.finish(None)


def run_script(job: Job, script: Script, scratch: Path, send: _Send, guard: Guard, reads: Reads | None) -> NoReturn:
    printed = os.open(scratch / "printed", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    (scratch / "tmp").mkdir()
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch / "tmp")
    os.environ.update(_ENVIRONMENT | ({} if script.allow_network else _OFFLINE))
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    sys.dont_write_bytecode = True
    surroundings.present_chip(job)
    surroundings.follow_environment()
    if job.substitutes:
        run_substitutes()
    run = _Run(job, script, scratch, send, guard, reads)
    run.install()
    run.run()
