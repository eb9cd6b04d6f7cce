"""One turn of the script's loop, and how much of the host's work in it the TPU has to wait for."""

from typing import NamedTuple

from tpulint.base.units import duration
from tpulint.diagnostics.problem import Measure, measure
from tpulint.rules.base import Run

_FEWEST_STEPS = 4
_LISTED_FROM = 0.25


class Iteration(NamedTuple):
    device_seconds: float
    is_synchronous: bool
    """The host waits for each step, so nothing that it does in between is hidden."""

    def waits(self, host_seconds: float) -> float:
        """The host runs ahead of the device, so the TPU waits only once the host is the slower."""
        return host_seconds if self.is_synchronous else max(0.0, host_seconds - self.device_seconds)

    def share(self, lost_seconds: float) -> float:
        return lost_seconds / (lost_seconds + self.device_seconds or 1)

    def in_words(self, host_seconds: float) -> str:
        order = "before" if self.is_synchronous else "against"
        return f"about {duration(host_seconds)} for each step, {order} {duration(self.device_seconds)} on the TPU"

    def measures(self, host_seconds: float) -> list[Measure]:
        waits = self.waits(host_seconds)
        return [measure(_LISTED_FROM, step_share=self.share(waits)), measure(1, host_microseconds=host_seconds * 1e6)]

    def figures(self, host_seconds: float) -> dict[str, float]:
        waits = self.waits(host_seconds)
        return {"host_seconds": host_seconds, "step_seconds": self.device_seconds, "waiting_seconds": waits}


def iteration_of(run: Run) -> Iteration:
    seconds = sum(timeline.seconds * calls for timeline, calls in run.timelines) / (run.steps or 1)
    return Iteration(seconds, any(2 * reads.stalls >= run.steps - 1 > 0 for reads in run.tally.reads))


def is_on_most_steps(steps: int, run: Run) -> bool:
    return steps >= max(_FEWEST_STEPS, (run.steps - 1) / 2)
