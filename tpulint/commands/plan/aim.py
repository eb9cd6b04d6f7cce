"""What the user wants of a candidate, and the few figures by which the search judges one."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Goal = Literal["cost", "speed"]
Limit = Literal["memory", "host", "seconds", "batch", "chips"]


class Sample(NamedTuple):
    """A candidate that was traced. Bytes are those of one device."""

    seconds: float
    """From one step to the next, which a slow copy of the batch from the host can lengthen."""
    examples: int | None
    work: float
    """What speed and cost are counted in, for one step: examples or tokens, or else 1."""
    needed_bytes: float
    activation_bytes: float
    """The part of `needed_bytes` that grows with the batch."""
    hbm_bytes: float
    chips: int
    dollars_per_hour: float | None
    host_share: float = 0
    """Of the host's memory, what the offloaded arrays take."""


class Rejection(NamedTuple):
    """A candidate that did not trace."""

    reason: str
    is_fault: bool = False
    """The cause is no judgement on its values: a missing package, say, or a timeout."""
    advice: str = ""


Outcome = Sample | Rejection


@dataclass(frozen=True)
class Aim:
    goal: Goal = "cost"
    headroom: float = 0
    """The share of HBM to leave free."""
    least_batch: int = 0
    most_batch: float = math.inf
    most_seconds: float = math.inf
    most_chips: float = math.inf

    @property
    def limits_batch(self) -> bool:
        return bool(self.least_batch) or self.most_batch < math.inf

    def room(self, hbm_bytes: float) -> float:
        return hbm_bytes * (1 - self.headroom)

    def hourly_cost(self, dollars_per_hour: float | None, chips: int) -> float:
        """What a rate is divided by to give a score. Chips without a price, or free ones, are counted."""
        return (dollars_per_hour or chips) if self.goal == "cost" else 1

    def score(self, sample: Sample) -> float:
        """More is better."""
        return sample.work / sample.seconds / self.hourly_cost(sample.dollars_per_hour, sample.chips)

    def overruns(self, sample: Sample) -> dict[Limit, float]:
        """The limits that it breaks, each with the factor by which it does."""
        examples = sample.examples
        factors: dict[Limit, float] = {
            "memory": sample.needed_bytes / self.room(sample.hbm_bytes),
            "host": sample.host_share,
            "seconds": sample.seconds / self.most_seconds,
            "batch": max(self.least_batch / examples, examples / self.most_batch) if examples else 0,
            "chips": sample.chips / self.most_chips,
        }
        return {limit: factor for limit, factor in factors.items() if factor > 1}

    def rank(self, sample: Sample) -> tuple[float, float, float]:
        """Sorts the best first, and after those that break no limit, the closest."""
        return math.prod(self.overruns(sample).values()), -self.score(sample), sample.needed_bytes
