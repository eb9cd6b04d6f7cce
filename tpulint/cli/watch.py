"""`tpulint check --watch`: lints, waits for a change in what was read, and lints again on the same workers."""

import argparse
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console

from tpulint.base.errors import UsageError, own_fault
from tpulint.base.processes import usable_cores
from tpulint.cli import complain
from tpulint.session.config import Config, project_root
from tpulint.session.progress import Progress
from tpulint.session.server import Cancelled, Warm
from tpulint.session.session import Selection, Session
from tpulint.session.watching import POLL_SECONDS, Inputs, warm_up
from tpulint.session.workers import MOST_SERVERS, WorkerPool

Lint = Callable[[Callable[[Progress], Session], Selection, Config, argparse.Namespace], int]
_SETTLE_SECONDS = 0.03
"""An editor saves in several steps, between which the file is empty or gone."""


def watch(selection: Selection, flags: Mapping[str, Any], options: argparse.Namespace, lint: Lint) -> NoReturn:
    if options.write_baseline is not None or selection.in_hook:
        flag = "--pre-commit" if selection.in_hook else "--write-baseline"
        raise UsageError(f"--watch never ends, so it does not go with {flag}. Leave one of them out.")
    # A wrong flag cannot be mended by an edit, as the settings can.
    Config(flags, isolated=True).settings_for(selection.folder)
    with contextlib.closing(WorkerPool(min(usable_cores(), MOST_SERVERS))) as pool:
        read: set[str] = set()
        while True:
            with contextlib.suppress(Cancelled):
                inputs = _Round(selection, options, pool).run(flags, lint, read)
                read = inputs.files
                while not inputs.have_changed():
                    time.sleep(POLL_SECONDS / 2)
            time.sleep(_SETTLE_SECONDS)


class _Round:
    def __init__(self, selection: Selection, options: argparse.Namespace, pool: WorkerPool) -> None:
        self._selection, self._options, self._pool = selection, options, pool
        self._warm, self._started_ns = Warm(threading.Event(), os.getcwd()), time.time_ns()
        self._sessions: list[Session] = []

    def run(self, flags: Mapping[str, Any], lint: Lint, read_before: set[str]) -> Inputs:
        """Writes a report or an error, and gives what it rests on."""
        selection, settings = self._selection, None
        inputs, underway = self._named(), self._named()
        underway.add_files(path for path in read_before if os.path.isfile(path))
        underway.add_tree(project_root(selection.folder if selection.folder.is_dir() else selection.folder.parent))
        Console(stderr=True).clear()
        try:
            config = Config(flags, self._options.config, bool(self._options.isolated))
            settings = config.settings_for(selection.folder)
            inputs.ignored = underway.ignored = {str(settings.output_file), os.path.realpath("/dev/stdout")}
            with _cancelled_by(underway, self._warm.cancelled):
                lint(lambda progress: self._session(config, progress), selection, config, self._options)
        except Exception as error:
            complain(str(error) if isinstance(error, UsageError) else own_fault(error))
            inputs = underway
        sys.stdout.flush()
        print(f"[{time.strftime('%X')}] Watching for changes. Ctrl-C ends it.", file=sys.stderr, flush=True)
        inputs.add_settings(selection.folder, settings, self._options.config)
        for session in self._sessions:
            inputs.add_results(session)
            for target in (*session.recalled, *(each.target for each in session.tracings)):
                inputs.add_files([target.settings.root / "pyproject.toml"])
            with contextlib.suppress(UsageError):
                warm_up(session, self._pool, self._warm)
        return inputs

    def _named(self) -> Inputs:
        """A file that is named may not exist yet, and a folder may get new ones."""
        inputs = Inputs(self._started_ns)
        for path in (Path(os.path.abspath(text)) for text in self._selection.paths):
            inputs.add_tree(path) if path.is_dir() else inputs.add_files([path])
        return inputs

    def _session(self, config: Config, progress: Progress) -> Session:
        self._sessions.append(Session(config, progress, pool=self._pool, warm=self._warm))
        return self._sessions[-1]


@contextlib.contextmanager
def _cancelled_by(inputs: Inputs, cancelled: threading.Event) -> Iterator[None]:
    done = threading.Event()

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            if inputs.have_changed():
                cancelled.set()
                return

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
