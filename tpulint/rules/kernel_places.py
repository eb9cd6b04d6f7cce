"""What the rules on Pallas kernels share: one finding for each line that calls a kernel, and its other lines."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from tpulint.findings import Related
from tpulint.graph import Frame, Op
from tpulint.rules.base import Subject

T = TypeVar("T")
_MOST_RELATED = 4


def by_call_line(subject: Subject, code: str, faults: Iterable[T], call_of: Callable[[T], Op]) -> list[list[T]]:
    silenced = subject.silenced(code)
    lines: dict[object, list[T]] = defaultdict(list)
    for fault in faults:
        if not silenced(call := call_of(fault)):
            lines[call.frames[0][:2] if call.frames else None].append(fault)
    return list(lines.values())


def related_lines(subject: Subject, call: Op, specs: Iterable[tuple[Frame | None, str]]) -> tuple[Related, ...]:
    """The lines of these block specs, and the caller of the function that holds the kernel."""
    lines: dict[Frame, list[str]] = defaultdict(list)
    for frame, words in specs:
        if frame:
            lines[frame].append(words)
    related = [subject.related(frame, "; ".join(words)) for frame, words in lines.items()][:_MOST_RELATED]
    return (*related, *(subject.related(frame, "called from here") for frame in call.frames[1:2]))
