"""Chooses which candidates to trace. It knows them only through a callback, so it can be tried on any surface.

Each round traces those with the greatest expected improvement on the best so far: the gain that the forecast allows,
times the chance that the code accepts the candidate, that it fits, and that it keeps the limits.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tpulint.commands.plan.acceptance import chance_accepted
from tpulint.commands.plan.aim import Aim, Outcome, Rejection, Sample
from tpulint.commands.plan.coordinates import Coordinates
from tpulint.commands.plan.forecast import Forecast
from tpulint.commands.plan.grid import Grid, Point
from tpulint.commands.plan.regression import Estimate, Floats, chance_positive, expected_excess

MOST_TRACES = 40
_SWEPT = 8
"""A grid this small is traced whole, since a search would need most of it."""
_SWEPT_AT_ONCE = 32
_ROUND = 4
"""Traces that may run at once. It is not the number of cores, so that every machine finds the same plan."""
_LEAST_GAIN = 0.0005
_NEAR_THE_TOP = 0.5
"""A round takes only candidates with this share of the greatest expected gain."""
_MOST_NEIGHBOURS, _KEPT_FOR_NEIGHBOURS, _MOST_SUSPECTS = 8, 2, 2
_SURE, _WIDEST_ERROR = 0.9, 0.1

Evaluate = Callable[[Sequence[Point]], Iterable[tuple[Point, Outcome]]]
"""Traces these candidates. It may add others that the same traces price."""


class Search(NamedTuple):
    outcomes: dict[Point, Outcome]
    estimates: dict[Point, Sample]
    """For those of the rest that the traces leave little doubt about."""
    likely_rejected: frozenset[Point] = frozenset()
    is_interrupted: bool = False
    ran_out: bool = False
    """It stopped at the most traces allowed, with a candidate left that might be better by 1%."""


def search(
    grid: Grid, aim: Aim, prices: Sequence[float | None], evaluate: Evaluate, most_traces: int = MOST_TRACES
) -> Search:
    """`prices` has the dollars for an hour of each slice. Ctrl-C ends it with what it has."""
    space, outcomes, left = Coordinates(grid), dict[Point, Outcome](), most_traces
    is_interrupted, checked = False, 0
    try:
        while left > 0:
            belief = _Belief(space, aim, prices, outcomes)
            if grid.size <= min(_SWEPT, most_traces):
                chosen = [point for point in grid.points() if point not in outcomes]
            else:
                promising = belief.promising(min(_ROUND, max(1, left // 8)))
                is_ending = not promising or left <= min(_KEPT_FOR_NEIGHBOURS, most_traces // 8)
                chosen = (is_ending and belief.neighbours()) or promising
                if not chosen and checked < _MOST_SUSPECTS:
                    chosen, checked = belief.suspect(), checked + 1
            if not chosen or _is_broken(outcomes):
                break
            chosen = chosen[:left]
            left -= len(chosen)
            for point, outcome in evaluate(chosen):
                outcomes[point] = outcome
    except KeyboardInterrupt:
        is_interrupted = True
    belief = _Belief(space, aim, prices, outcomes)
    ran_out = left <= 0 and belief.gain.max() > 0.01
    return Search(outcomes, dict(belief.estimates()), belief.likely_rejected(), is_interrupted, bool(ran_out))


def sweep(grid: Grid, evaluate: Evaluate) -> Search:
    outcomes: dict[Point, Outcome] = {}
    try:
        # In parts, so that the traces of a large grid are not all in memory at once.
        left = (point for point in grid.points() if point not in outcomes)
        while chosen := list(itertools.islice(left, _SWEPT_AT_ONCE)):
            for point, outcome in evaluate(chosen):
                outcomes[point] = outcome
    except KeyboardInterrupt:
        return Search(outcomes, {}, is_interrupted=True)
    return Search(outcomes, {})


def _is_broken(outcomes: dict[Point, Outcome]) -> bool:
    return len(outcomes) >= _ROUND and all(isinstance(each, Rejection) and each.is_fault for each in outcomes.values())


class _Belief:
    """What the traces so far say about every candidate."""

    def __init__(
        self, space: Coordinates, aim: Aim, prices: Sequence[float | None], outcomes: dict[Point, Outcome]
    ) -> None:
        self._space, self._aim = space, aim
        samples = {point: each for point, each in outcomes.items() if isinstance(each, Sample)}
        self._rejected = space.rows(point for point in outcomes if point not in samples)
        self._is_open = ~np.isin(np.arange(space.count), space.rows(outcomes))
        self._accepted = chance_accepted(space, space.rows(samples), self._rejected)
        self._best = min(samples, key=lambda point: aim.rank(samples[point]), default=None)
        self._forecast = Forecast(space, samples, prices) if samples else None
        if not self._forecast or self._best is None:
            gain = self._first_choice()
        elif overruns := aim.overruns(samples[self._best]):
            gain = self._gain_towards_limits(self._forecast, math.prod(overruns.values()))
        else:
            gain = self._gain_in_score(self._forecast, aim.score(samples[self._best]))
        self.gain = gain * self._accepted * self._is_open

    def _first_choice(self) -> Floats:
        """A round batch from the middle, on the slice in the middle. A huge one may take long, and tell little."""
        batch, devices = self._space.batch, np.log2(self._space.devices)
        twos = np.log2(np.gcd(batch.astype(int), 1024)) * (batch % 1 == 0)
        octaves = np.log2(batch)
        away = np.abs(octaves - (octaves.min() + octaves.max()) / 2) + np.abs(devices - np.median(devices))
        return np.asarray((1 + 0.06 * twos) / (1 + 0.1 * away))

    def _margins(self, forecast: Forecast) -> list[Estimate]:
        """The logarithm of the factor by which a candidate is within each limit. HBM and the host come first."""
        aim, space, rate = self._aim, self._space, forecast.log_rate
        exact = np.full(space.count, 1e-9)
        margins = [
            Estimate(np.log(aim.room(1) * forecast.hbm_bytes) - forecast.log_bytes.mean, forecast.log_bytes.deviation)
        ]
        margins.append(Estimate(-forecast.log_host_share.mean, forecast.log_host_share.deviation))
        if aim.most_seconds < math.inf:
            margins.append(Estimate(np.log(aim.most_seconds / forecast.work) + rate.mean, rate.deviation))
        if aim.limits_batch:
            examples = forecast.examples
            within = np.log(np.minimum(examples / max(aim.least_batch, 1e-9), aim.most_batch / examples))
            is_unsure = ~forecast.is_visited & (within < 0)
            margins.append(Estimate(within + 1e-7, np.where(is_unsure, -within / 3, exact)))
        if aim.most_chips < math.inf:
            margins.append(Estimate(np.log(aim.most_chips / space.by_slice(forecast.chips)) + 1e-7, exact))
        return margins

    def _gain_in_score(self, forecast: Forecast, best: float) -> Floats:
        costs = self._space.by_slice(map(self._aim.hourly_cost, forecast.prices, forecast.chips))
        lead = Estimate(forecast.log_rate.mean - np.log(costs * best), forecast.log_rate.deviation)
        keeps_limits = np.prod([chance_positive(margin) for margin in self._margins(forecast)], 0)
        # Whatever is shown as better than the best must have been traced.
        looks_better = (lead.mean > 0) & (keeps_limits > 0.5)
        return np.asarray(np.maximum(expected_excess(lead) * keeps_limits, 2 * _LEAST_GAIN * looks_better))

    def _gain_towards_limits(self, forecast: Forecast, least_overrun: float) -> Floats:
        """While nothing is within the limits, any candidate that is counts for most, and then a closer one."""
        margins = self._margins(forecast)
        overrun = np.sum([np.maximum(0, -margin.mean) for margin in margins], 0)
        deviation = np.max([margin.deviation for margin in margins], 0)
        closer = np.minimum(expected_excess(Estimate(math.log(least_overrun) - overrun, deviation)), 1)
        return np.asarray(np.prod([chance_positive(margin) for margin in margins], 0) + 0.2 * closer)

    def promising(self, count: int) -> list[Point]:
        """Unlike each other, since the trace of one says much about those near it."""
        space, gain, chosen = self._space, self.gain.round(9), list[Point]()
        least = max(_LEAST_GAIN, _NEAR_THE_TOP * gain.max())
        # The first traces set the scale for all the others.
        count = count if self._forecast else min(count, 2)
        while len(chosen) < count and gain[row := int(gain.argmax())] >= least:
            chosen.append(space.point(row))
            is_near = np.abs(np.log2(space.batch / space.batch[row])) < 1
            is_line = space.line == space.line[row]
            gain = gain * np.where(
                is_line, ~is_near, 1 - 0.6 * space.likeness(np.arange(space.count), np.array(row))[1]
            )
        return chosen

    def neighbours(self) -> list[Point]:
        """The best's, so that the report can say why they lose."""
        if self._best is None:
            return []
        space, (best,) = self._space, self._space.rows([self._best])
        # Where the very next batches are rejected, the next that are accepted tell more.
        own = np.flatnonzero((space.line == space.line[best]) & (self._accepted > 0.5))
        rows = [*own[own > best][:1], *own[own < best][-1:], *space.rows(space.grid.neighbours(self._best))]
        return [space.point(row) for row in list(dict.fromkeys(rows))[:_MOST_NEIGHBOURS] if self._is_open[row]]

    def suspect(self) -> list[Point]:
        """One that the code may well reject, so that the report can give the reason."""
        doubt = self._is_open * (self._accepted > 1 - _SURE) * (1 - self._accepted)
        return [self._space.point(int(doubt.argmax()))] if doubt.max() > 2 * (1 - _SURE) else []

    def estimates(self) -> Iterator[tuple[Point, Sample]]:
        if forecast := self._forecast:
            fits = np.prod([chance_positive(margin) for margin in self._margins(forecast)[:2]], 0)
            is_sure = (np.abs(fits - 0.5) > _SURE - 0.5) & (forecast.log_rate.deviation < _WIDEST_ERROR)
            is_sure |= fits < 1 - _SURE
            for row in np.flatnonzero(self._is_open & forecast.is_visited & (self._accepted > _SURE) & is_sure):
                yield self._space.point(int(row)), forecast.sample_at(int(row))

    def likely_rejected(self) -> frozenset[Point]:
        rows = np.flatnonzero(self._is_open & (self._accepted < 1 - _SURE)) if len(self._rejected) else ()
        return frozenset(self._space.point(int(row)) for row in rows)
