"""Time that could be saved, added up by the source line that spends it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from tpulint.cost.timing.kernels import Kernel
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.program import Frame, Op


class Waste(NamedTuple):
    """The figures are for a whole call, with loops multiplied in."""

    op: Op
    seconds: float
    bytes: int
    times: int
    how: str = ""
    """Which of a rule's cases it is."""
    kernels: tuple[Kernel, ...] = ()
    """Those in which the time is spent."""


class LineWaste(NamedTuple):
    worst: Waste
    seconds: float
    bytes: int
    times: int
    share: float
    """Of the step's time."""
    wastes: tuple[Waste, ...]

    @property
    def frame(self) -> Frame | None:
        return frame_of(self.worst.op)


class Timed(Protocol):
    """An estimate, or one that the compiler has corrected."""

    @property
    def seconds(self) -> float: ...


def by_line(wastes: Iterable[Waste], timeline: Timed, skip: Callable[[Op], bool]) -> list[LineWaste]:
    """The costliest first."""
    lines: dict[object, list[Waste]] = defaultdict(list)
    for waste in wastes:
        if waste.seconds > 0 and not skip(waste.op):
            lines[line_of(waste.op)].append(waste)
    return sorted((total(line, timeline) for line in lines.values()), key=lambda line: -line.seconds)


def total(wastes: list[Waste], timeline: Timed) -> LineWaste:
    seconds = sum(waste.seconds for waste in wastes)
    return LineWaste(
        max(wastes, key=lambda waste: waste.seconds),
        seconds,
        sum(waste.bytes for waste in wastes),
        sum(waste.times for waste in wastes),
        min(1.0, seconds / timeline.seconds),
        tuple(wastes),
    )
