"""What a run saw of rounding in the ops outside jit."""

from collections.abc import Iterator, Sequence

from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Measure, Problem
from tpulint.protocol.observations import EagerRounding
from tpulint.rules.base import Run


def eager_roundings(run: Run, how: str) -> Iterator[EagerRounding]:
    return (each for each in run.tally.roundings if each.how == how)


def eager_problem(seen: EagerRounding, message: str, remedy: str, measures: Sequence[Measure] = ()) -> Problem:
    related = [(seen.used_at, "taken as an angle here")] * (seen.used_at[:2] != seen.frame[:2])
    cost = {"dtype": seen.dtype, "largest": seen.size}
    return Problem(seen.frame, message, remedy, WrongResult(), cost=cost, related=related, measures=measures)
