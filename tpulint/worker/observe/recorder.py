"""Records each jitted call and eager op of the script, gives its results, and stops once nothing new appears."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from tpulint.base.units import plural
from tpulint.protocol.messages import Event, Job
from tpulint.protocol.observations import Script, Tally
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.observe.callers import Callers, find_callers, is_step
from tpulint.worker.observe.compiles import CompileTracker
from tpulint.worker.observe.eager import EagerCounter
from tpulint.worker.observe.placeholders import UNMARKED, Mark, mark_of, results_of, set_mark
from tpulint.worker.observe.reads import HostReads

# Past this many compiles at one site, one more teaches nothing.
_MOST_USEFUL_COMPILES = 32
# Seconds, with the steps or the eager ops that must also have passed with nothing new.
_PATIENCE = ((5, 1000, 100_000), (30, 50, 5000))


class Recorder:
    def __init__(self, job: Job, script: Script, send: Callable[[Event], None], stop: Callable[[str], None]) -> None:
        self._script, self._stop = script, stop
        self.compiles, self.eager, self.reads = (
            CompileTracker(job.path, send, job.slice_devices),
            EagerCounter(),
            HostReads(),
        )
        self._steps = self._ops = 0
        self._calls: dict[object, int] = {}
        self._last_news = time.monotonic(), 0, 0

    def answer(self, dispatch: Dispatch) -> Sequence[Any]:
        callers = find_callers()
        return self._step(dispatch, callers) if is_step(dispatch, callers) else self._op(dispatch, callers)

    def tally(self) -> Tally:
        reads = self.reads.tally(self.compiles.is_loop)
        return Tally(self.compiles.tally(), reads, self.eager.tally(), tuple(self.reads.faked))

    def _step(self, dispatch: Dispatch, callers: Callers) -> Sequence[Any]:
        key = callers.user, dispatch.source, bool(dispatch.function) or len(dispatch.leaves)
        self._calls[key] = self._calls.get(key, 0) + 1
        if self._script.steps and self._calls[key] > self._script.steps:
            self._stop(f"after {plural(self._script.steps, 'step')} (--steps)")
        site, nth_compile = self.compiles.record(dispatch, callers)
        self._steps += 1
        self.eager.step()
        self.reads.step(site, self._steps)
        self._stop_if_idle(self._calls[key] == 1 or 0 < nth_compile <= _MOST_USEFUL_COMPILES)
        mark = Mark(not self._script.execute, site, self._steps)
        return _marked(dispatch.execute(), mark) if self._script.execute else results_of(dispatch, mark)

    def _op(self, dispatch: Dispatch, callers: Callers) -> Sequence[Any]:
        self._ops += 1
        self._stop_if_idle(0 < self.eager.record(dispatch, callers) <= _MOST_USEFUL_COMPILES)
        marks = [mark_of(leaf) for leaf in dispatch.leaves]
        newest = max(marks, key=lambda mark: mark.step, default=UNMARKED)
        faked = any(mark.faked for mark in marks)
        mark = Mark(faked, newest.site, newest.step)
        # A placeholder's pages are read-only, so no op may be given them to reuse.
        if not self._script.execute and (not self.eager.is_cheap(dispatch) or (faked and any(dispatch.donated))):
            return results_of(dispatch, mark._replace(faked=True))
        results = dispatch.execute()
        guessed = any(mark.spec_is_guess for mark in marks)
        return results if mark == UNMARKED else _marked(results, mark._replace(spec_is_guess=guessed))

    def _stop_if_idle(self, is_news: bool) -> None:
        now = time.monotonic(), self._steps, self._ops
        if is_news:
            self._last_news = now
        seconds, steps, ops = (new - old for new, old in zip(now, self._last_news))
        enough = any(seconds >= s and (steps >= calls or ops >= eager) for s, calls, eager in _PATIENCE)
        if enough and not self._script.steps:
            self._stop("by itself, once nothing new had appeared for a while (--steps runs longer)")


def _marked(results: Sequence[Any], mark: Mark) -> Sequence[Any]:
    for result in results:
        set_mark(result, mark)
    return results
