from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.indexing import is_indexed
from tpulint.ir.primitives import COUNTED, kind_of
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Subject

_RELAYOUT = (
    "let the matmuls produce the order that you need (permute the weights, or use einsum), and keep the last axis whole"
)
_ADVICE = {
    "reshape": _RELAYOUT,
    "transpose": _RELAYOUT,
    "concatenate": "feed the pieces to separate matmuls and add the results, in place of joining them",
    "table copy": "make the rows a multiple of 128 long, and donate an array that is updated, so that it needs no copy",
    "gather": "gather whole rows, and fewer of them",
    "scatter": "update whole rows, and fewer of them",
}
_OTHERWISE = "use bf16 for large activations, take fewer reductions over them, or give the matmuls more width"


_MOST_LINES = 5
_MOSTLY = 0.75


class IdleLine(NamedTuple):
    frame: Frame | None
    share: float
    """Of the whole program's time."""
    kinds: tuple[str, ...]


class Idle(NamedTuple):
    seconds: float
    share: float
    lines: tuple[IdleLine, ...]
    """Those that hold most of it, costliest first."""
    kernels: dict[Kernel, float]


def idle_time(timeline: Timeline) -> Idle:
    """The time of the kernels that hold no matmul."""
    by_line: dict[tuple[str, int] | None, list[tuple[Kernel, float]]] = defaultdict(list)
    for kernel, times in timeline.kernels():
        is_other = kernel.kind in ("solver", "transfer") or kind_of(kernel.root) in ("collective", "pallas")
        if not kernel.has_matmul and not is_other and kernel.seconds:
            by_line[line_of(kernel.root)].append((kernel, kernel.seconds * times))
    ranked = sorted(by_line.values(), key=lambda costs: -sum(seconds for _, seconds in costs))
    total = sum(seconds for costs in ranked for _, seconds in costs)
    lines: list[IdleLine] = []
    for costs in ranked[:_MOST_LINES]:
        if sum(line.share for line in lines) * timeline.seconds >= 0.9 * total:
            break
        kinds: dict[str, float] = defaultdict(float)
        for kernel, seconds in costs:
            is_table_copy = kernel.kind == "copy" and is_indexed(kernel.root)
            kinds["table copy" if is_table_copy else kind_of(kernel.root)] += seconds
        costliest, _ = max(costs, key=lambda cost: cost[1])
        share = sum(kinds.values()) / timeline.seconds
        lines.append(IdleLine(frame_of(costliest.root), share, tuple(sorted(kinds, key=lambda k: -kinds[k]))))
    return Idle(
        total,
        total / timeline.seconds if total else 0.0,
        tuple(lines),
        dict(cost for costs in ranked for cost in costs),
    )


def check(subject: Subject) -> Iterator[Problem]:
    timeline, limits = subject.timeline, subject.thresholds
    idle = idle_time(timeline)
    # With no matmul in sight, the share says nothing if a kernel that was not priced may hold them.
    if idle.share <= limits.idle_share or (timeline.unpriced and not timeline.matmuls):
        return
    if (compiled := subject.compiled) and compiled.executable:
        # Part of the MXU's wait was for copies, which the compiler may not make.
        spared, step = timeline.seconds - compiled.copies.seconds, compiled.copies.seconds
        if spared > 0 and idle.seconds - spared <= limits.idle_share * step:
            return
    counts = ", ".join(f"{timeline.op_counts[kind]:,} {kind}" for kind in COUNTED)
    worst, *others = idle.lines
    yield Problem(
        worst.frame,
        f"work that no matmul hides takes {percent(idle.share)} of the estimated time ({counts})",
        _ADVICE.get(worst.kinds[0], _OTHERWISE),
        TimeSpent(idle.seconds, limits.idle_share),
        label=_in_words(worst),
        detail=f"the MXU waits for about {duration(idle.seconds)} of {duration(timeline.seconds)}; "
        f"{memory(timeline.traffic_bytes)} pass through HBM",
        cost={
            "idle_share": idle.share,
            "idle_seconds": idle.seconds,
            "op_counts": timeline.op_counts,
            "op_bytes": timeline.op_bytes,
        },
        related=[(line.frame, _in_words(line)) for line in others],
        kernels=idle.kernels,
        caveat=_caveat(idle, subject),
        measures=[measure(idle_share=idle.share), measure(idle_traffic_mb=timeline.traffic_bytes / 1e6)],
    )


def _caveat(idle: Idle, subject: Subject) -> str:
    if not subject.timeline.matmuls:
        return "there is no matmul to hide it behind"
    starting = sum(seconds * kernel.start_up_seconds / kernel.seconds for kernel, seconds in idle.kernels.items())
    is_toy = subject.trace.origin == "discovered" and starting > _MOSTLY * idle.seconds
    return "at an example's sizes the time goes to starting kernels" * is_toy


def _in_words(line: IdleLine) -> str:
    return f"{percent(line.share)} of the time: {', '.join(line.kinds)}"


RULE = Rule(
    "TPU301",
    "starved-mxu",
    "Most of the time goes to work that no matmul hides",
    check,
    thresholds=("idle-share", "idle-traffic-mb"),
)
