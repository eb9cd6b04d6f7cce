"""Records each jitted call and eager op of the script, gives its results, and stops once nothing new appears."""

import functools
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import jax

from tpulint.base.units import plural
from tpulint.hardware.chips import published_chip
from tpulint.ir.primitives import is_backward
from tpulint.ir.program import Frame
from tpulint.ir.traversal import every_op
from tpulint.protocol.messages import Event, Job, Observed
from tpulint.protocol.observations import Script, Site, Tally
from tpulint.source.survey import GRADIENTS
from tpulint.source.syntax import words_in
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.compat.stacks import JAX_FOLDER
from tpulint.worker.observe.callers import Callers, find_callers, is_step
from tpulint.worker.observe.compiles import CompileTracker
from tpulint.worker.observe.eager import EagerCounter
from tpulint.worker.observe.eager_rounding import EagerRoundings
from tpulint.worker.observe.kept import KeptArrays
from tpulint.worker.observe.placeholders import UNMARKED, Mark, mark_of, results_of, set_mark, spans_devices
from tpulint.worker.observe.reads import HostReads
from tpulint.worker.observe.residents import Residents
from tpulint.worker.observe.standins import StandIns
from tpulint.worker.observe.standins.call_site import tree_of
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.streaks import Streaks
from tpulint.worker.observe.transfers import Transfers
from tpulint.worker.observe.tree_walks import TreeWalks

# Past this many compiles at one site, one more teaches nothing.
_MOST_USEFUL_COMPILES = 32
# Seconds, with the steps or the eager ops that must also have passed with nothing new.
_PATIENCE = ((5, 1000, 100_000), (30, 50, 5000))
_WARM_UP_SECONDS = 45
"""For a script that has yet to take the gradient that its source has, as while it fills a replay buffer."""
_STEADY_SECONDS, _FEWEST_STEADY_STEPS, _MOST_STEADY_STEPS = 10, 8, 1000
_STEADY_ARRAYS = 20_000
"""A call takes about as long as it has arrays. To count those, and not seconds, gives the same report each time."""
_STARVED_SECONDS = 3
_STEADY_STEPS_ON_STAND_INS = 16
"""Enough for one of their epochs, and so for what follows it."""


class Recorder:
    def __init__(
        self, job: Job, script: Script, send: Callable[[Event], None], stop: Callable[[str], None], stand_ins: StandIns
    ) -> None:
        self._script, self._send, self._stop, self._stand_ins = script, send, stop, stand_ins
        self.transfers = Transfers()
        self.compiles, self.eager, self.reads = (
            CompileTracker(job.path, self._annotate, job.slice_devices),
            EagerCounter(),
            HostReads(self.transfers),
        )
        self._residents = Residents(published_chip(job.chip).usable_hbm_bytes)
        self._walks, self._kept, self._roundings = TreeWalks(), KeptArrays(), EagerRoundings()
        self._streaks = Streaks()
        self.steps = self._ops = self._steady_steps = self._steady_arrays = 0
        self._calls: dict[object, int] = {}
        self._last_news = time.monotonic(), 0, 0
        self._last_busy = time.monotonic(), (0, 0)
        self.training_sites: set[Site] = set()

    def _annotate(self, event: Event) -> None:
        if isinstance(event, Observed) and (program := event.trace.program):
            event = replace(event, trace=self._stand_ins.annotated(event.trace))
            if any(map(is_backward, every_op(program.body))):
                self.training_sites.add(event.site)
        self._send(event)

    def answer(self, dispatch: Dispatch) -> Sequence[Any]:
        # A script may forbid transfers from the host, and its placeholders come from there.
        with self._walks.paused(), jax.transfer_guard("allow"):
            return self._answer(dispatch)

    def _answer(self, dispatch: Dispatch) -> Sequence[Any]:
        callers, state = find_callers(), self._stand_ins.settler.state
        self._steady_arrays += len(dispatch.leaves) + len(dispatch.closed.out_avals)
        if not is_step(dispatch, callers):
            results = self._op(dispatch, callers, is_counted=not state.is_rehearsal)
            self._residents.note(results, callers)
            if callers.user:
                self._roundings.note(dispatch, results, callers.user[0])
            return results
        if not state.is_rehearsal:
            return self._step(dispatch, callers)
        state.jaxpr = dispatch.closed.jaxpr
        return results_of(dispatch, Mark(faked=True))

    def tally(self) -> Tally:
        reads = self.reads.tally(self.compiles.is_loop)
        return Tally(
            self.compiles.tally(),
            reads,
            self.eager.tally(),
            tuple(self.reads.faked),
            self._residents.most,
            walks=tuple(self._walks.found.values()),
            transfers=self.transfers.tally(),
            kept=self._kept.tally(),
            streaks=self._streaks.tally(),
            roundings=tuple(self._roundings.found.values()),
        )

    def _step(self, dispatch: Dispatch, callers: Callers) -> Sequence[Any]:
        key = callers.user, dispatch.source, bool(dispatch.function) or len(dispatch.leaves)
        self._calls[key] = self._calls.get(key, 0) + 1
        if self._script.steps and self._calls[key] > self._script.steps:
            self._stop(f"after {plural(self._script.steps, 'step')} (--steps)")
        site, nth_compile = self.compiles.record(dispatch, callers)
        self.steps += 1
        self.eager.step()
        self.reads.step(site, self.steps)
        self._note_surroundings(dispatch, site, key)
        self._stop_if_idle(self._calls[key] == 1 or 0 < nth_compile <= _MOST_USEFUL_COMPILES, callers)
        if site in self.training_sites:
            self._stop_if_steady()
        mark = Mark(not self._script.execute, site, self.steps)
        results = _marked(dispatch.execute(), mark) if self._script.execute else results_of(dispatch, mark)
        if self._calls[key] == 1 and site not in self.training_sites:
            self._residents.note_made_by_jit(dispatch, results, callers)
        return results

    def _note_surroundings(self, dispatch: Dispatch, site: Site, key: object) -> None:
        self._walks.step(key, self._calls[key])
        self._streaks.step(dispatch, site, self._calls[key])
        self._kept.step(dispatch, site, self._calls[key])
        # A batch that is stood in for lies where tpulint put it.
        if not self._stand_ins.settler.state.sources and spans_devices(dispatch):
            self.transfers.spread(dispatch.leaves)
        self.transfers.step = self.steps

    def _op(self, dispatch: Dispatch, callers: Callers, *, is_counted: bool) -> Sequence[Any]:
        if is_counted:
            self._ops += 1
            self._stop_if_idle(0 < self.eager.record(dispatch, callers) <= _MOST_USEFUL_COMPILES, callers)
        marks = [mark_of(leaf) for leaf in dispatch.leaves]
        newest = max(marks, key=lambda mark: mark.step, default=UNMARKED)
        faked = any(mark.faked for mark in marks)
        mark = Mark(faked, newest.site, newest.step)
        # A placeholder's pages are read-only, so no op may be given them to reuse.
        if not self._script.execute and (not self.eager.is_cheap(dispatch) or (faked and any(dispatch.donated))):
            return results_of(dispatch, mark._replace(faked=True))
        results = dispatch.execute()
        guessed = any(mark.spec_is_guess for mark in marks)
        follows = guessed and not any(mark.is_unsettled for mark in marks)
        placed = mark._replace(spec_is_guess=guessed, spec_is_propagated=follows)
        return results if mark == UNMARKED else _marked(results, placed)

    def _stop_if_idle(self, is_news: bool, callers: Callers) -> None:
        now = time.monotonic(), self.steps, self._ops
        if is_news:
            self._last_news, self._steady_steps, self._steady_arrays = now, 0, 0
        seconds, steps, ops = (new - old for new, old in zip(now, self._last_news))
        enough = any(seconds >= s and (steps >= calls or ops >= eager) for s, calls, eager in _PATIENCE)
        is_warming_up = enough and seconds < _WARM_UP_SECONDS and not self.training_sites
        if enough and not self._script.steps and not (is_warming_up and _has_gradient(callers.user)):
            self._stop("by itself, once nothing new had appeared for a while (--steps runs longer)")

    def stop_if_starved(self, main: FrameType | None) -> None:
        """For another thread to call. A loop around a spent generator or an empty queue would never call jax again."""
        in_jax = any(frame.f_code.co_filename.startswith(JAX_FOLDER) for frame, _ in traceback.walk_stack(main))
        now, counts = time.monotonic(), (self.steps, self._ops)
        if in_jax or counts != self._last_busy[1] or not (self.training_sites and LEDGER.has_run_out):
            self._last_busy = now, counts
        elif now - self._last_busy[0] > _STARVED_SECONDS:
            self._stop("by itself, once the data that was stood in for had run out")

    def _stop_if_steady(self) -> None:
        """Real data gets longer, if its steps are quick, since an epoch may end in a short batch."""
        self._steady_steps += 1
        most = _STEADY_STEPS_ON_STAND_INS if self._stand_ins.settler.state.sources else _MOST_STEADY_STEPS
        is_slow = self._steady_arrays >= _STEADY_ARRAYS or time.monotonic() - self._last_news[0] >= _STEADY_SECONDS
        if self._steady_steps >= (_FEWEST_STEADY_STEPS if is_slow else most) and not self._script.steps:
            self._stop("by itself, once the step was steady (--steps runs longer)")


@functools.cache
def _has_gradient(frames: tuple[Frame, ...]) -> bool:
    return any(words_in(tree_of(frame.path)) & GRADIENTS for frame in frames)


def _marked(results: Sequence[Any], mark: Mark) -> Sequence[Any]:
    for result in results:
        set_mark(result, mark)
    return results
