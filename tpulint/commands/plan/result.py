"""A plan: every candidate with what became of it, the best first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tpulint.commands.plan.aim import Aim, Limit, Rejection, Sample
from tpulint.commands.plan.evaluation import Priced
from tpulint.commands.plan.grid import Grid, Point, Value
from tpulint.commands.plan.template import Template
from tpulint.diagnostics.report import FileRemark

Status = Literal["traced", "estimated", "rejected", "failed", "likely rejected", "not traced"]
Unit = Literal["examples", "tokens", "steps"]
_HOUR, _DAY = 3600, 86400


@dataclass(frozen=True)
class Candidate:
    point: Point
    values: dict[str, Value]
    status: Status
    sample: Sample | None = None
    """Traced or estimated."""
    priced: Priced | None = None
    rejection: Rejection | None = None
    """For one that is likely rejected, that of the nearest one that was."""
    overruns: tuple[Limit, ...] = ()

    @property
    def fits(self) -> bool | None:
        """In HBM with the headroom, and in the host's memory. None if that is not known."""
        return {"memory", "host"}.isdisjoint(self.overruns) if self.sample else False if self.rejection else None

    @property
    def is_eligible(self) -> bool:
        return bool(self.priced) and not self.overruns

    @property
    def rate(self) -> float | None:
        """In the plan's unit, for a second."""
        return self.sample.work / self.sample.seconds if self.sample else None

    @property
    def examples_per_second(self) -> float | None:
        return self.sample.examples / self.sample.seconds if self.sample and self.sample.examples else None

    def dollars_for(self, amount: float, rate: float | None) -> float | None:
        price = self.sample.dollars_per_hour if self.sample else None
        return price / _HOUR * amount / rate if rate and price is not None else None


@dataclass(frozen=True)
class Plan:
    template: Template
    grid: Grid
    varies_slice: bool
    aim: Aim
    unit: Unit
    amount: float | None
    """Of the unit, in the whole run."""
    candidates: tuple[Candidate, ...]
    traces: int
    cached: int
    """Traces that the cache had."""
    is_interrupted: bool
    ran_out: bool
    notes: tuple[str, ...]
    remarks: tuple[FileRemark, ...]

    @cached_property
    def ranked(self) -> list[Candidate]:
        return [each for each in self.candidates if each.is_eligible]

    @property
    def best(self) -> Candidate | None:
        return next(iter(self.ranked), None)

    @property
    def closest(self) -> Candidate | None:
        return None if self.best else next((each for each in self.candidates if each.priced), None)

    @cached_property
    def neighbours(self) -> list[Candidate]:
        """Those that differ from the best in one setting, with the nearest batch either way that the code accepted."""
        if not (best := self.best):
            return []
        line = self.grid.line_of(best.point)
        own = sorted(each.point for each in self.candidates if each.priced and self.grid.line_of(each.point) == line)
        place = own.index(best.point)
        points = dict.fromkeys([*own[place + 1 :][:1], *own[:place][-1:], *self.grid.neighbours(best.point)])
        found = {each.point: each for each in self.candidates if each.point in points}
        return [found[point] for point in points]

    @property
    def could_not_look(self) -> bool:
        """Nothing traced, and for no reason that lies in the values."""
        return not any(each.status in ("traced", "rejected") for each in self.candidates)

    @property
    def error(self) -> float:
        """Of the best's time, as a share: half the range that the validation against TPUs supports."""
        summary = self.best.priced.summary if self.best and self.best.priced else None
        if not (summary and summary.seconds and summary.seconds_range):
            return 0
        return (summary.seconds_range[1] - summary.seconds_range[0]) / 2 / summary.seconds

    def shortfall(self, candidate: Candidate) -> float | None:
        """How much more it costs than the best, or how much longer it takes, for the same work."""
        best = self.best.sample if self.best else None
        return self.aim.score(best) / self.aim.score(candidate.sample) - 1 if best and candidate.sample else None

    def is_tie(self, candidate: Candidate) -> bool:
        shortfall = self.shortfall(candidate)
        return (
            candidate is not self.best and not candidate.overruns and shortfall is not None and shortfall < self.error
        )

    def days(self, candidate: Candidate) -> float | None:
        return self.amount / candidate.rate / _DAY if self.amount and candidate.rate else None

    def dollars(self, candidate: Candidate) -> float | None:
        return candidate.dollars_for(self.amount, candidate.rate) if self.amount else None
