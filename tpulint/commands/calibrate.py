"""Sets a chip's rates so that the cost model's estimates come nearer to the times that were measured.

It knows nothing of how the model uses a rate. It prices each result's op before and after, and keeps only changes that
leave no estimate further from its result.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tpulint.base.units import plural
from tpulint.cost.probes import estimated_seconds
from tpulint.hardware.calibration.selection import RATES, Candidate, Selection, believable, best_of

Rates = Mapping[str, float]
_FIRST = "hbm_rate"
"""Every op's time depends on it."""
_HALVINGS = 24
_CLOSE = 0.01


class Check(NamedTuple):
    name: str
    measured: float
    before: float
    after: float


class Calibration(NamedTuple):
    selection: Selection
    figures: dict[str, dict[str, Any]]
    notes: list[str]
    checks: list[Check]

    def table(self) -> dict[str, Any]:
        """The contents of the chip file."""
        base = self.selection.base
        partial = f"Figures that were not measured are those of a {base.name}."
        return {"base": base.slice or base.name, **self.figures, "notes": [partial, *self.notes]}


def calibrate(selection: Selection) -> Calibration:
    rivals = {
        name: selection.candidates[name] for name in sorted(selection.candidates, key=lambda name: name != _FIRST)
    }
    # `--use-attention` is an order, with no op to price.
    ordered = {name: best_of(each).measurement.rate for name, each in rivals.items() if not each[0].measurement.probe}
    priced = {name: each for name, each in rivals.items() if name not in ordered}
    everything = [candidate for each in priced.values() for candidate in each]
    fit = _Fit(everything, ordered)
    rates = fit.rates(priced, lambda name: priced[name])
    if not fit.is_no_worse(everything, rates):
        # One figure has spoilt the results of another, which could not make up for it.
        rates = fit.rates(priced, lambda _: everything)
    figures = {name: {"value": round(rates[name]), "measured": _how(rivals[name])} for name in RATES if name in rates}
    kept = [
        f"{name} stays as published, since no other value suits its {plural(len(each), 'result')} as well."
        for name, each in priced.items()
        if name not in rates
    ]
    checks = [
        Check(
            f"{each.benchmark}, {each.measurement.case}",
            _measured(each),
            _seconds(each, ordered),
            _seconds(each, rates),
        )
        for each in everything
    ]
    return Calibration(selection, figures, [*selection.notes, *kept], checks)


class _Fit:
    def __init__(self, candidates: Iterable[Candidate], given: Rates) -> None:
        self._given = given
        self._errors = {id(each): abs(_seconds(each, given) - _measured(each)) for each in candidates}

    def is_no_worse(self, candidates: Iterable[Candidate], rates: Rates) -> bool:
        return all(abs(_seconds(each, rates) - _measured(each)) <= self._errors[id(each)] for each in candidates)

    def rates(self, rivals: Mapping[str, Sequence[Candidate]], judges: Callable[[str], Sequence[Candidate]]) -> Rates:
        rates = dict(self._given)
        for name, own in rivals.items():
            allowed = (
                rate for rate in _choices(name, own, rates) if self.is_no_worse(judges(name), rates | {name: rate})
            )
            if rate := next(allowed, None):
                rates[name] = rate
        return rates


def _choices(name: str, own: Sequence[Candidate], others: Rates) -> list[int]:
    """Best first. Where all the results lie on one side of the estimates, the nearest one's rate moves none away."""
    exact = sorted(round(_matching(name, each, others)) for each in own)
    middle, best = statistics.median_low(exact), best_of(own).measurement
    # The benchmark's own figure is the one that the user will recognise.
    is_recognisable = not best.from_collective and abs(best.rate / middle - 1) < _CLOSE
    return [round(best.rate)] * is_recognisable + sorted(dict.fromkeys(exact), key=lambda rate: abs(rate - middle))


def _matching(name: str, candidate: Candidate, others: Rates) -> float:
    """The believable rate at which the estimate is nearest to the result."""
    low, high = believable(name, candidate.chip)
    for _ in range(_HALVINGS):
        rate = math.sqrt(low * high)
        low, high = (rate, high) if _seconds(candidate, {**others, name: rate}) > _measured(candidate) else (low, rate)
    return math.sqrt(low * high)


def _seconds(candidate: Candidate, rates: Rates) -> float:
    chip = candidate.chip.with_figures(**{name: (rate, "") for name, rate in rates.items()})
    return estimated_seconds(candidate.measurement, chip)


def _measured(candidate: Candidate) -> float:
    assert candidate.measurement.probe
    return candidate.measurement.probe.seconds


def _how(rivals: Sequence[Candidate]) -> str:
    benchmark, best, _ = best_of(rivals)
    details = [benchmark, best.case] + [f"timed on the {best.clock}"] * bool(best.clock)
    return ", ".join(details + [f"fitted with {plural(len(rivals) - 1, 'other result')}"] * (len(rivals) > 1))
