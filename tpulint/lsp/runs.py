"""Keeps an outcome for each wanted target, and lints it again, on warm workers, when what it read changes."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tpulint.base.errors import UsageError
from tpulint.lsp.outcomes import Outcome, lint_target
from tpulint.lsp.planning import Plan, Wanted
from tpulint.session.progress import Progress
from tpulint.session.server import Cancelled, Warm
from tpulint.session.session import Session
from tpulint.session.watching import Inputs, warm_up
from tpulint.session.workers import WorkerPool

T = TypeVar("T")
_OPEN_AT_ONCE, _DECLARED_AT_ONCE = 3, 2
"""Each kind has its own turns, so that a model that hangs or a long command holds up no open file."""
_MOST_THREADS = 16
_LONGEST_CLOSE = 3


@dataclass(eq=False)
class Run:
    wanted: Wanted
    outcome: Outcome | None = None
    """The last, which may be out of date."""
    underway: Inputs | None = None
    """While it is being linted, what would make that useless."""
    started: float = 0
    cancelled: threading.Event = field(default_factory=threading.Event)
    task: "asyncio.Task[None] | None" = None


class Runs:
    def __init__(self, progress: Progress, on_outcome: Callable[[Run], Awaitable[None]]) -> None:
        self.all: dict[object, Run] = {}
        self._progress, self._on_outcome = progress, on_outcome
        self._pool, self._threads = WorkerPool(_OPEN_AT_ONCE + _DECLARED_AT_ONCE), ThreadPoolExecutor(_MOST_THREADS)
        self._turns = {True: asyncio.Semaphore(_OPEN_AT_ONCE), False: asyncio.Semaphore(_DECLARED_AT_ONCE)}
        self._working: set[Future[Any]] = set()
        self._linted: frozenset[str] = frozenset()
        self.superseded = threading.Event()
        """It is set, and replaced, as soon as any outcome is out of date. Work that builds on them then stops."""

    @property
    def underway(self) -> list[Run]:
        return [run for run in self.all.values() if run.underway]

    @property
    def outcomes(self) -> list[Outcome]:
        return [run.outcome for run in self.all.values() if run.outcome]

    async def in_thread(self, work: Callable[[], T]) -> T:
        future = self._threads.submit(work)
        self._working = {each for each in self._working if not each.done()} | {future}
        return await asyncio.wrap_future(future)

    def session(self, wanted: Wanted, cancelled: threading.Event) -> Session:
        return Session(wanted.config, self._progress, pool=self._pool, warm=Warm(cancelled, str(wanted.folder)))

    async def out_of_date(self, saved: Collection[str]) -> list[Run]:
        """Saving a target's own file always runs it again, and any save may mend one that is hanging."""
        watched = [(run, run.underway or (run.outcome and run.outcome.inputs)) for run in self.all.values()]

        def has_changed(run: Run, inputs: Inputs) -> bool:
            own = os.path.realpath(run.wanted.target.path)
            return inputs.have_changed([path for path in saved if run.underway or path == own])

        return await self.in_thread(lambda: [run for run, inputs in watched if inputs and has_changed(run, inputs)])

    def follow(self, plan: Plan, stale: Collection[Run]) -> None:
        earlier, self.all, self._linted = self.all, {}, frozenset(plan.settings)
        gone = {key: run for key, run in earlier.items() if key not in plan.wanted}
        for run in gone.values():
            run.cancelled.set()
        for key, wanted in sorted(plan.wanted.items(), key=lambda item: not item[1].is_open):
            # What a file had under other settings stays in sight until its new result is in.
            run = earlier.get(key) or Run(wanted, _outcome_for(wanted, gone))
            is_new = key not in earlier or run.wanted.terms != wanted.terms or run in stale
            lacks_comments = not run.underway and run.outcome and run.outcome.result.unexamined & self._linted
            run.wanted, self.all[key] = wanted, run
            if is_new or lacks_comments:
                self._restart(run)

    def _restart(self, run: Run) -> None:
        for event in (run.cancelled, self.superseded):
            event.set()
        run.cancelled, self.superseded = threading.Event(), threading.Event()
        run.underway, run.started = Inputs(time.time_ns()), time.monotonic()
        run.underway.add_tree(run.wanted.target.settings.root)
        known = run.outcome.inputs.files if run.outcome else ()
        run.underway.add_files(filter(os.path.isfile, (run.wanted.target.path, *known)))
        run.task = asyncio.create_task(self._lint(run, run.task, run.cancelled))

    async def _lint(self, run: Run, earlier: "asyncio.Task[None] | None", cancelled: threading.Event) -> None:
        if earlier:
            # For its worker, which is warm.
            await asyncio.wait([earlier])
        wanted = run.wanted
        session = self.session(wanted, cancelled)
        with contextlib.suppress(Cancelled):
            async with self._turns[wanted.is_open]:
                if cancelled.is_set():
                    return
                outcome = await self.in_thread(lambda: lint_target(wanted, session, self._linted))
            if not cancelled.is_set():
                run.outcome, run.underway = outcome, None
                await self._on_outcome(run)
                with contextlib.suppress(UsageError):
                    await self.in_thread(lambda: warm_up(session, self._pool, Warm(cancelled, str(wanted.folder))))

    def close(self) -> None:
        """Stops the workers, and gives the threads a moment to remove their scratch folders."""
        for event in (self.superseded, *(run.cancelled for run in self.all.values())):
            event.set()
        self._pool.close()
        wait(self._working, _LONGEST_CLOSE)


def _outcome_for(wanted: Wanted, gone: dict[object, Run]) -> Outcome | None:
    key = next((key for key, run in gone.items() if run.wanted.target.path == wanted.target.path), None)
    return gone.pop(key).outcome if key else None
