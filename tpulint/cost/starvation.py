"""Measures the time in which the MXU waits, and finds the lines that spend it."""

from collections import defaultdict
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.indexing import is_indexed
from tpulint.cost.kernels import Kernel
from tpulint.cost.kinds import kind_of
from tpulint.cost.sites import frame_of, line_of
from tpulint.graph import Frame

_MOST_LINES = 5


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


def idle_time(estimate: Estimate) -> Idle:
    """The time of the kernels that hold no matmul."""
    by_line: dict[tuple[str, int] | None, list[tuple[Kernel, float]]] = defaultdict(list)
    for kernel, times in estimate.kernels():
        if not kernel.has_matmul and kind_of(kernel.root) not in ("collective", "pallas") and kernel.seconds:
            by_line[line_of(kernel.root)].append((kernel, kernel.seconds * times))
    ranked = sorted(by_line.values(), key=lambda costs: -sum(seconds for _, seconds in costs))
    total = sum(seconds for costs in ranked for _, seconds in costs)
    lines: list[IdleLine] = []
    for costs in ranked[:_MOST_LINES]:
        if sum(line.share for line in lines) * estimate.seconds >= 0.9 * total:
            break
        kinds: dict[str, float] = defaultdict(float)
        for kernel, seconds in costs:
            is_table_copy = kernel.kind == "copy" and is_indexed(kernel.root)
            kinds["table copy" if is_table_copy else kind_of(kernel.root)] += seconds
        costliest, _ = max(costs, key=lambda cost: cost[1])
        share = sum(kinds.values()) / estimate.seconds
        lines.append(IdleLine(frame_of(costliest.root), share, tuple(sorted(kinds, key=lambda k: -kinds[k]))))
    return Idle(total, total / estimate.seconds if total else 0.0, tuple(lines))
