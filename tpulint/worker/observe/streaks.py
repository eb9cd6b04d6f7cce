"""Counts for how many calls in a row a 16-bit result is passed back in, which bounds the terms of a running total."""

from tpulint.protocol.observations import Site, Streak
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.observe.placeholders import mark_of

_FEWEST_CALLS = 8


class Streaks:
    def __init__(self) -> None:
        self._now: dict[tuple[Site, str], int] = {}
        self._longest: dict[tuple[Site, str], Streak] = {}

    def step(self, dispatch: Dispatch, site: Site, number: int) -> None:
        """`number` tells which of the site's calls this is."""
        for name, leaf, aval in zip(dispatch.names, dispatch.leaves, dispatch.closed.in_avals):
            if aval.dtype.itemsize == 2:
                key = site, name
                calls = self._now[key] = self._now.get(key, 0) * (mark_of(leaf).site == site) + 1
                longest = max(calls, self._longest[key].calls if key in self._longest else 0)
                if longest >= _FEWEST_CALLS:
                    self._longest[key] = Streak(site, name, longest, calls == number)

    def tally(self) -> tuple[Streak, ...]:
        return tuple(self._longest.values())
