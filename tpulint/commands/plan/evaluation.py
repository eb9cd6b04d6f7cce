"""Traces candidates and prices their step."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace

from tpulint.base.errors import UsageError, suggest
from tpulint.base.paths import display_path
from tpulint.base.processes import usable_cores
from tpulint.base.units import memory
from tpulint.commands.plan.aim import Rejection
from tpulint.cost.bottleneck import bottleneck, input_seconds
from tpulint.cost.breakdown import Breakdown
from tpulint.cost.memory.optimizer import optimizer_bytes
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import FileRemark
from tpulint.hardware.chips import Chip
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame
from tpulint.ir.traversal import every_op
from tpulint.protocol.messages import Failure, Trace
from tpulint.protocol.notation import EXAMPLE
from tpulint.rules.coverage.untraced_model import way_out
from tpulint.rules.memory.fit import fit_of
from tpulint.session.analysis import AnalysedCall, analyse
from tpulint.session.chip_dependence import asks_for_chip
from tpulint.session.observation import Observation
from tpulint.session.scripts import source_of
from tpulint.session.session import Session
from tpulint.session.target import Target
from tpulint.session.tracing import NOTHING_FOUND
from tpulint.session.workers import TraceResult
from tpulint.source.files import Sources

_MOST_AT_ONCE, _MOST_ARRAYS = 4, 3
_FAULT = re.compile(
    r"(ModuleNotFound|Import|Syntax|Indentation|Name|FileNotFound|Memory|OS)Error|the file defines no"
    r"|it was still running|it took over|its process was killed|it (had )?called no jitted|tpulint_targets\(\) "
    r"|TypeError: tpulint_targets\(\) "
)
_ABOUT_THE_REST = ("stopped", "read zeros", "left unchanged")
"""Remarks on a run that say nothing about its step."""
_OBJECTION = re.compile(r"(Value|Assertion|Indivisible)Error|the code called exit")


@dataclass(frozen=True)
class Priced:
    """A candidate's step on its slice. Bytes are those of one device."""

    summary: TargetSummary
    seconds: float
    """On the device, with the calls that a script makes beside the step each time."""
    pace: float
    """From one step to the next."""
    devices: int
    bound_reason: str
    limits: dict[str, float]
    """The seconds of `pace`, by what limits them."""
    memory: dict[str, int]
    """What the fullest call needs, by role."""
    largest_arrays: tuple[str, ...]
    notes: tuple[str, ...]
    weight_shapes: frozenset[tuple[int, ...]]

    @property
    def is_tight(self) -> bool:
        """The peak is so near the HBM's size, on either side, that the compiler may decide otherwise."""
        return self.summary.fit == "tight"


class Evaluator:
    def __init__(self, session: Session, step: str | None) -> None:
        """`step` names the call to plan for."""
        self._session, self._step, self._sources = session, step, Sources()
        self._asks: dict[Hashable, bool] = {}
        self.remarks: dict[FileRemark, None] = {}

    def trace_key(self, target: Target) -> Hashable:
        """Equal for targets that one trace can price: on as many devices, if the code does not ask which they are."""
        chip, path = target.settings.tpu, source_of(target.script) if target.script else target.path
        if path not in self._asks:
            self._asks[path] = os.path.isdir(path) or asks_for_chip(path, target.settings.root, self._sources)
        wiring = chip.devices, chip.slices, bool(chip.slice), chip.name if self._asks[path] else None
        return target.script, target.calls, repr(target.keywords), wiring

    def traced(self, targets: Sequence[Target]) -> Iterator[tuple[int, TraceResult]]:
        """Each after its index, as they finish."""
        tracings = self._session.trace(targets)
        pool = ThreadPoolExecutor(min(usable_cores(), _MOST_AT_ONCE))
        try:
            indices = {pool.submit(tracing.result): index for index, tracing in enumerate(tracings)}
            for future in as_completed(indices):
                tracing = tracings[indices[future]]
                if not (result := future.result()):
                    raise UsageError(f"cannot trace {display_path(tracing.target.path)}: {tracing.unreadable}")
                self.remarks |= {each: None for each in tracing.remarks if not each.kind.startswith(_ABOUT_THE_REST)}
                yield indices[future], result
        finally:
            # The session stops the workers, which ends these threads.
            pool.shutdown(wait=False, cancel_futures=True)

    def priced(self, target: Target, traced: TraceResult) -> Priced | Rejection:
        if not traced.traces:
            way = f"Say what to call, as in: tpulint plan model.py --target '{EXAMPLE}'"
            raise UsageError(f"nothing to plan in {display_path(target.path)}: {NOTHING_FOUND}. {way}")
        calls = list(analyse(target, traced, self._sources))
        chosen = self._named(calls) if self._step else calls
        return _of_a_run(calls, chosen, traced.run) if traced.run else _of_a_file(chosen)

    def _named(self, calls: list[AnalysedCall]) -> list[AnalysedCall]:
        names = [call.trace.name for call in calls]
        if self._step not in names and all(call.subject for call in calls):
            way = suggest(self._step or "", names) or f" The calls are {', '.join(names)}."
            raise UsageError(f"--step {self._step!r} names no call of the target.{way}")
        return [call for call in calls if call.trace.name == self._step] or [c for c in calls if not c.subject]


def _main_step(calls: list[AnalysedCall]) -> AnalysedCall | None:
    def weight(call: AnalysedCall) -> tuple[bool, int]:
        return call.role == "training", (call.summary.matmul_flops or 0) * (call.calls or 1)

    return max((call for call in calls if call.subject), key=weight, default=None)


def _of_a_file(calls: list[AnalysedCall]) -> Priced | Rejection:
    """Its other targets may be alternatives, so they need not fit. But a declared one that fails may be the step."""
    step, failed = _main_step(calls), [call.trace for call in calls if not call.subject]
    if not step or any(trace.origin == "declared" for trace in failed):
        return _rejection(failed[0])
    others = ", ".join(call.trace.name for call in calls if call is not step)
    return _priced(step, [], [], (f"the step is {step.trace.name}, and not {others} (see --step)",) * bool(others))


def _of_a_run(calls: list[AnalysedCall], chosen: list[AnalysedCall], run: Observation) -> Priced | Rejection:
    step = _main_step([call for call in chosen if call.role != "init" or chosen is not calls])
    trains = bool(step and step.role == "training")
    notes: tuple[str, ...] = (f"the step is {step.trace.name}",) if step else ()
    for trace in (call.trace for call in calls if call.trace.failure):
        assert trace.failure
        # What ends a script after its step may come of the stand-ins, unless it is an objection to a value.
        is_objection = bool(trace.failure.uneven or _OBJECTION.match(trace.failure.reason))
        if not (step and trace.failure.was_passed) and (is_objection or not trains):
            return _rejection(trace)
        notes += (f"the step is sound, though the script met {trace.failure.reason}",)
    if not step or (not trains and "--timeout" in (run.tally.ending or "")):
        ending = f"it was stopped {run.tally.ending}" if run.tally.ending else "it ended"
        return Rejection(f"{ending} before it came to a step", is_fault=True)
    others = [call for call in calls if call is not step and call.subject and call.role != "init"]
    return _priced(step, [call for call in others if _goes_with(call, step)], others, notes)


def _rejection(trace: Trace) -> Rejection:
    failure = trace.failure
    assert failure
    place = f" ({display_path(failure.frames[0].path)}:{failure.frames[0].line})" if failure.frames else ""
    is_fault = bool(_FAULT.match(failure.reason) or failure.lacks or failure.dynamic or trace.origin == "discovered")
    if failure.uneven or not is_fault:
        return Rejection(failure.reason + place, advice=failure.advice * _is_about_wiring(failure))
    advice = way_out(trace) if trace.origin == "discovered" else failure.advice
    advice = advice.replace(": tpulint ", ": tpulint plan ", 1).replace("; -v shows", "; `tpulint run -v` shows")
    return Rejection(failure.reason + place, is_fault=True, advice=advice)


def _is_about_wiring(failure: Failure) -> bool:
    return "lay this mesh out" in failure.advice


def also_serves(traced: TraceResult, own: Chip, other: Chip) -> bool:
    """Whether a trace on one slice holds for another with as many devices, as far as the trace itself shows."""
    programs = [trace.program for trace in traced.traces if trace.program]
    # An installed library may have chosen its kernel for the chip.
    if own.name != other.name and any(kind_of(op) == "pallas" for each in programs for op in every_op(each.body)):
        return False
    # jax may lay a mesh of several axes out on one slice's chips, and refuse it on another's.
    meshes = (dict(program.sharding.mesh) for program in programs if program.sharding)
    is_laid_out = any(sum(size > 1 for size in mesh.values()) > 1 for mesh in meshes)
    is_refused = any(trace.failure and _is_about_wiring(trace.failure) for trace in traced.traces)
    return own.topology == other.topology or not (is_laid_out or is_refused)


def _goes_with(call: AnalysedCall, step: AnalysedCall) -> bool:
    """As an update of the weights does that is jitted apart from their gradients."""
    assert call.subject
    updates = any(argument.fed_back for argument in call.subject.program.arguments.values())
    is_as_often = (call.calls or 0) >= max(2, (step.calls or 0) - 1)
    return is_as_often and (call.role == "training" or (updates and call.role == "inference"))


def _priced(
    step: AnalysedCall, beside: list[AnalysedCall], others: list[AnalysedCall], notes: tuple[str, ...]
) -> Priced:
    """The time is that of the step and the calls `beside` it. The `others` of a run must fit too."""
    assert step.subject
    timeline, summary = step.subject.timeline, step.summary
    seconds = timeline.seconds + sum(call.summary.seconds or 0 for call in beside)
    if not seconds:
        raise UsageError(f"{summary.name} does no work that tpulint prices, so there is nothing to plan.")
    fullest = max([step, *others], key=lambda call: call.summary.peak_bytes or 0)
    assert fullest.subject
    fit, verdict = fit_of(fullest.subject), bottleneck(timeline)
    is_donated = fit.timeline is not fullest.subject.timeline
    roles = fit.timeline.memory_by_role() if is_donated else dict(fullest.summary.memory or {})
    roles["optimizer"] = roles.get("optimizer", 0) + optimizer_bytes(fit.timeline.program, timeline.chip)
    notes += tuple(f"a step includes {call.trace.name}" for call in beside)
    notes += (f"the peak is that of {fullest.trace.name}",) * (fullest is not step)
    notes += ("the state is donated when the step is jitted",) * is_donated
    program, pace = timeline.program, max(seconds, input_seconds(timeline)) if verdict.limit == "input" else seconds
    return Priced(
        summary=replace(summary, peak_bytes=fit.timeline.memory.peak_bytes, fit=fit.verdict),
        seconds=seconds,
        pace=pace,
        devices=max(timeline.chip.devices, program.sharding.devices if program.sharding else 1),
        bound_reason=verdict.reason,
        limits={limit: share * seconds for limit, share in verdict.shares.items()} | {"input": pace - seconds},
        memory=roles,
        largest_arrays=tuple(_largest_arrays(fit.timeline, step.sources)),
        notes=notes,
        weight_shapes=frozenset(t.shape for t in program.body.inputs if t.id in program.workload.parameter_ids),
    )


def _largest_arrays(timeline: Timeline, sources: Sources) -> Iterator[str]:
    for held in Breakdown(timeline).at_peak[:_MOST_ARRAYS]:
        place = sources.span(Frame(held.line.path, held.line.number)).without_column if held.line else ""
        copies = f"{held.copies} x " * (held.copies > 1)
        yield f"{memory(held.bytes)} in {copies}{held.array}" + f" ({held.name or place})" * bool(held.name or place)
