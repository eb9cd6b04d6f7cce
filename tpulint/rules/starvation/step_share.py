"""What the rules about one line's share of the step have in common."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.copies import foreseen_copies
from tpulint.cost.waste import LineWaste, Waste, by_line
from tpulint.diagnostics.impact import Impact, Saves
from tpulint.diagnostics.problem import Measure, Problem, measure
from tpulint.ir.frames import line_of
from tpulint.ir.program import Frame
from tpulint.rules.base import Subject

LISTED_FROM = 1 / 3
THRESHOLDS = ("step-share", "step-microseconds")
_MOST_LINES = 4


class Wording(NamedTuple):
    message: str
    remedy: str
    label: str
    caveat: str = ""


def worst_lines(wastes: Iterable[Waste], subject: Subject, code: str) -> list[LineWaste]:
    return by_line(wastes, subject.timeline, subject.silenced(code))[:_MOST_LINES]


def line_problem(subject: Subject, line: LineWaste, wording: Wording, impact: Impact | None, **figures: Any) -> Problem:
    moved = f"; {memory(line.bytes)} pass through HBM" if line.bytes else ""
    return Problem(
        line.frame,
        wording.message,
        wording.remedy,
        impact,
        occurrences=line.times,
        label=wording.label + (f", {line.times:,} times" if line.times > 1 else ""),
        detail=f"about {duration(line.seconds)}, {percent(line.share)} of the estimated step{moved}",
        cost={"seconds": line.seconds, "step_share": line.share, "bytes": line.bytes, **figures},
        kernels=subject.timeline.time_in(kernel for waste in line.wastes for kernel in waste.kernels),
        caveat=wording.caveat,
        measures=[measure(LISTED_FROM, step_share=line.share), long_enough(line)],
    )


def long_enough(line: LineWaste) -> Measure:
    return measure(LISTED_FROM, step_microseconds=line.seconds * 1e6)


def copy_problems(
    subject: Subject, code: str, cases: Container[str], word: Callable[[LineWaste], Wording]
) -> Iterator[Problem]:
    """The remedy leaves no copy. Where the compiler has answered, its copies take the place of those foreseen."""
    compiled = subject.compiled if subject.compiled and subject.compiled.executable else None
    copies = compiled.copies if compiled else foreseen_copies(subject.timeline)
    wastes = (waste for waste in copies.wastes if waste.how in cases)
    for line in by_line(wastes, copies, subject.silenced(code))[:_MOST_LINES]:
        if compiled:
            foreseen = (each for each in compiled.estimated_copies.wastes if line_of(each.op) == line_of(line.worst.op))
            line = line._replace(wastes=tuple(foreseen))
        problem = line_problem(subject, line, word(line), Saves(line.seconds))
        yield replace(problem, basis="compiler") if compiled else problem


def other_lines(lines: Sequence[LineWaste], own: LineWaste) -> list[tuple[Frame | None, str]]:
    """Those that share a problem's cause."""
    others = (line for line in lines[: _MOST_LINES + 1] if line_of(line.worst.op) != line_of(own.worst.op))
    return [(line.frame, f"{percent(line.share)} of the step") for line in others]
