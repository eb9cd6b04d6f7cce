"""What a rule yields: a fault with its places, its remedy and its impact, and no severity."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tpulint.diagnostics.findings import Basis
from tpulint.diagnostics.impact import Impact
from tpulint.ir.program import Frame
from tpulint.source.span import Span

if TYPE_CHECKING:
    from tpulint.cost.timing.kernels import Kernel


class Measure(NamedTuple):
    """Figures of a problem, by the thresholds that they are held against. It is enough for one to reach its own."""

    figures: Mapping[str, float]
    listed_from: float
    """The part of the threshold under which the problem is not even a note."""


def measure(listed_from: float = 0, **figures: float) -> Measure:
    return Measure(figures, listed_from)


@dataclass(frozen=True)
class Problem:
    place: Frame | Span | None
    """None for the call as a whole."""
    message: str
    remedy: str
    impact: Impact | None
    """None for what is only good to know."""
    label: str = ""
    """What stands under the place in the code frame."""
    detail: str = ""
    """The cost, in words."""
    cost: Mapping[str, Any] = field(default_factory=dict)
    """The figures behind the words, for the JSON report."""
    related: Sequence[tuple[Frame | None, str]] = ()
    occurrences: int = 1
    cause: Hashable = None
    """Equal for a rule's problems that are one fault in several targets. By default, the place, reason and size."""
    kernels: Mapping[Kernel, float] = field(default_factory=dict)
    """Those that it is about, each with its time in one call. Rules that blame the same kernels give one finding."""
    caveat: str = ""
    """Why the remedy may not apply. It completes "a note, since ..."."""
    measures: Sequence[Measure] = ()
    """Each must reach its threshold. A priced saving takes their place, unless the user has set one of them."""
    holds_at_any_size: bool = False
    """It stands even if the call's sizes were guessed."""
    basis: Basis | None = None
    """If not that of the check which found it."""
    target: str | None = None
    """For a problem of a whole run, the jitted function concerned."""
