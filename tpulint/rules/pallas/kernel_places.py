"""What the rules on Pallas kernels share: the other lines that a finding points to."""

from collections import defaultdict
from collections.abc import Iterable

from tpulint.ir.program import Frame, Op

_MOST_RELATED = 4


def related_lines(call: Op, specs: Iterable[tuple[Frame | None, str]]) -> list[tuple[Frame | None, str]]:
    """The lines of these block specs, and the caller of the function that holds the kernel."""
    lines: dict[Frame, list[str]] = defaultdict(list)
    for frame, words in specs:
        if frame:
            lines[frame].append(words)
    related = [(frame, "; ".join(words)) for frame, words in lines.items()][:_MOST_RELATED]
    return [*related, *((frame, "called from here") for frame in call.frames[1:2])]
