"""Keeps the findings up to date with the open files and the disk. Its state belongs to the event loop's thread."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Protocol

from tpulint.base.errors import own_fault
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.merging import distinct, with_source_findings
from tpulint.lsp.documents import Documents
from tpulint.lsp.moving import moved_findings
from tpulint.lsp.options import Options
from tpulint.lsp.outcomes import Findings, joined
from tpulint.lsp.planning import Plan, make_plan, unchecked
from tpulint.lsp.runs import Run, Runs
from tpulint.lsp.unsaved import Reading, read_document, typed_sources
from tpulint.session.progress import Progress
from tpulint.session.watching import POLL_SECONDS, Inputs
from tpulint.source.text import SourceText, read_or_empty

_PAUSE_SECONDS = 0.1
"""In the typing, after which the source rules run."""
_SLOW_SECONDS = 15
_OF_A_TRACE = ("TPU001", "TPU003", "TPU004", "TPU005", "TPU006")
"""Their basis may be the source, and yet no source rule gives them."""


class Client(Protocol):
    def publish(self, again: Collection[str] = ()) -> None:
        """Sends what has changed. The files in `again` have a new outcome, so theirs are sent even if the same."""

    def complain(self, message: str) -> None: ...


class Linter:
    def __init__(self, options: Options, progress: Progress, client: Client) -> None:
        self.options, self._client = options, client
        self.documents: Documents = {}
        self.runs, self.plan = Runs(progress, self._on_outcome), Plan(Inputs(time.time_ns()))
        self._saved = Findings((), {})
        self._readings: dict[str, Reading] = {}
        self._merged: set[Run] = set()
        """The runs whose last outcomes are in `_saved`."""
        self._just_saved: set[str] = set()
        self._faults: set[str] = set()
        self._must_plan = self._must_read_all = False
        self._typed, self._woken, self._joining = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in (self._follow_disk, self._follow_typing)]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.runs.close()

    def edited(self, documents: Documents) -> None:
        if documents.keys() != self.documents.keys():
            self.refresh(replan=True)
        self.documents = documents
        self._typed.set()

    def refresh(self, *, saved: str | None = None, replan: bool = False) -> None:
        """Looks at the disk now, and not at the next poll."""
        self._just_saved.update([os.path.realpath(saved)] if saved else [])
        self._must_plan |= replan
        self._woken.set()

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            with self._reporting_faults():
                await step()

    @contextlib.contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        """Each once, since a poll would meet it again and again."""
        try:
            yield
        except Exception as error:
            if (fault := own_fault(error)) not in self._faults:
                self._faults.add(fault)
                self._client.complain(fault)

    async def _follow_disk(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), 2 * POLL_SECONDS)
        self._woken.clear()
        saved, must_plan, self._just_saved, self._must_plan = self._just_saved, self._must_plan, set(), False
        stale = await self.runs.out_of_date(saved)
        if must_plan or stale or await self.runs.in_thread(self.plan.inputs.have_changed):
            # The file that was saved or opened last goes first.
            documents = sorted(self.documents.values(), key=lambda each: each.real in saved)[::-1]
            self.plan = await self.runs.in_thread(functools.partial(make_plan, documents, self.options))
            has_dropped = not self.plan.wanted.keys() >= self.runs.all.keys()
            self.runs.follow(self.plan, stale)
            self._merged.difference_update(self.runs.underway)
            self._must_read_all = True
            self._typed.set()
            if has_dropped or not self.runs.underway:
                await self._join()
                self._client.publish()
        elif saved or any(self._slow_runs()):
            self._client.publish(again=saved)

    async def _follow_typing(self) -> None:
        await self._typed.wait()
        self._typed.clear()
        await asyncio.sleep(_PAUSE_SECONDS)
        self._typed.clear()
        documents, plan, must_read_all, self._must_read_all = self.documents, self.plan, self._must_read_all, False
        readings = {}
        for real in plan.settings.keys() & documents.keys():
            if not must_read_all and (known := self._readings.get(real)) and known.is_current(documents):
                readings[real] = known
            else:
                read = functools.partial(read_document, documents[real], documents, plan.settings[real])
                readings[real] = await self.runs.in_thread(read)
        self._readings = readings
        self._client.publish()

    async def _on_outcome(self, run: Run) -> None:
        with self._reporting_faults():
            await self._join()
            self._client.publish(again=run.outcome.texts if run.outcome else ())

    async def _join(self) -> None:
        async with self._joining:
            settled = [run for run in self.runs.all.values() if not run.underway]
            join = functools.partial(joined, self.runs.outcomes, is_settled=not self.runs.underway)
            self._saved = await self.runs.in_thread(join)
            self._merged = {run for run in settled if not run.underway}

    def is_waiting(self, real: str) -> bool:
        """Whether findings for the file may be on their way."""
        unfinished = (run.wanted for run in self.runs.all.values() if run not in self._merged)
        is_traced = any(not each.is_open or os.path.realpath(each.target.path) == real for each in unfinished)
        is_read = real in self._readings or real in self._saved.texts
        return is_traced or not is_read or real not in self.plan.settings

    def findings(self) -> list[Finding]:
        """At their places in the text that the user sees now."""
        documents, saved = self.documents, self._saved

        @functools.cache
        def now(real: str) -> SourceText:
            return documents[real].source if real in documents else read_or_empty(real)

        settled = {os.path.realpath(run.wanted.target.path) for run in self._merged}
        edited = {real for real, each in documents.items() if saved.texts.get(real, each.source) != each.source}
        # A command's run knows better than the source rules, for as long as the text is the one that ran.
        fresh = {
            real: reading.found
            for real, reading in self._readings.items()
            if real in documents and (real not in settled or not edited.isdisjoint(reading.found.texts))
        }
        kept = (each for each in saved.findings if not (_is_from_source(each) and os.path.realpath(each.path) in fresh))
        typed = distinct(each for found in fresh.values() for each in moved_findings(*found, now))
        silences = typed_sources(documents).silences
        shown = [
            each
            for each in with_source_findings(moved_findings(kept, saved.texts, now), typed)
            if each.code == "TPU003" or not silences(each.code, each.path, each.line, each.span.cell)
        ]
        notes = [*self.plan.faults, *self._untraced(), *self._slow_runs()]
        return shown + [each for each in notes if os.path.realpath(each.path) in documents]

    def _untraced(self) -> Iterator[Finding]:
        for real, why in self.plan.untraced.items():
            settings, reading = self.plan.settings[real], self._readings.get(real)
            if reading and reading.may_hold_model and settings.enables("TPU001"):
                yield unchecked(real, f"only the source rules ran, and no model was traced: {why}")

    def _slow_runs(self) -> Iterator[Finding]:
        for run in self.runs.underway:
            if time.monotonic() - run.started > _SLOW_SECONDS:
                target = run.wanted.target
                message = f"still tracing {target.name or target.path.name}, so findings may be missing or out of date"
                paths = {os.path.realpath(target.path), *(run.outcome.ran if run.outcome else ())}
                yield from (unchecked(path, message, code="tracing") for path in sorted(paths))


def _is_from_source(finding: Finding) -> bool:
    return finding.basis == "source" and finding.code not in _OF_A_TRACE and not finding.target
