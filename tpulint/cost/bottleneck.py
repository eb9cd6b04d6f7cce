"""What limits a step, and the advice that fits."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel

Bound = Literal["compute", "memory", "network", "host"]
OVERHEAD = "overhead"
_WELL_USED = 0.7
_DISPATCH_SECONDS = 100e-6
"""About what any call costs the host, so a shorter copy is not the limit."""
_BOUNDS: dict[str, Bound] = {"mxu": "compute", "vector": "compute", "network": "network", "host": "host"}
_VERDICTS = {
    "mxu": (
        "is in kernels that keep the MXU busy",
        "tune the shapes (multiples of the MXU's width), the precision, or the costliest kernel",
    ),
    "vector": (
        "is in kernels that wait for the vector unit, not the MXU",
        "tune the costliest kernel: cheaper functions and random numbers, no sorts, or a matmul in their place",
    ),
    "memory": (
        "is in kernels that wait for HBM",
        "change layouts that force copies, raise the batch, or rematerialise what costs less to compute again "
        "than to store",
    ),
    "network": (
        "is in collectives that no work hides",
        "give each device more of the batch, or split the model over fewer devices",
    ),
    "host": (
        "waits for offloaded arrays",
        "offload less: keep in HBM what fits, and rematerialise what costs less to compute again than to copy",
    ),
    OVERHEAD: (
        "goes to starting small kernels",
        "raise the batch, or batch like ops with vmap, so that each kernel does more",
    ),
}


class Bottleneck(NamedTuple):
    bound: Bound
    limit: str
    """Finer than `bound`: one of `shares`, or `input` if the batch's copy from the host outlasts the step."""
    shares: Mapping[str, float]
    """Of the time on the device, by what limits it. The largest first."""
    reason: str
    advice: str


def limits_of(kernel: Kernel) -> dict[str, float]:
    """The seconds of one run, by what limits them. The verdict and the profile's tables both add these up."""
    if kernel.is_transfer:
        return {kernel.bound: kernel.seconds}
    return {kernel.bound: kernel.seconds - kernel.start_up_seconds, OVERHEAD: kernel.start_up_seconds}


def largest(limits: Mapping[str, float], *, but: str = "") -> str | None:
    return max(sorted(limits.keys() - {but}), key=limits.__getitem__, default=None)


def bottleneck(timeline: Timeline, *, fits: bool = True) -> Bottleneck:
    seconds: Counter[str] = Counter()
    for kernel, times in timeline.kernels():
        seconds.update({limit: each * times for limit, each in limits_of(kernel).items()})
    shares = {limit: each / timeline.seconds for limit, each in seconds.most_common() if each}
    limit, bound = largest(shares) or "memory", _BOUNDS.get(largest(seconds, but=OVERHEAD) or "", "memory")
    where, advice = _VERDICTS[limit]
    reason = f"{percent(shares.get(limit, 0))} of the time {where}"
    if limit == "mxu" and timeline.mxu_use >= _WELL_USED:
        advice = "little is wasted; only fewer FLOPs or a narrower dtype would make it much faster"
    if not timeline.unpriced and input_seconds(timeline) > max(timeline.seconds, _DISPATCH_SECONDS):
        limit, bound, fed = "input", "host", memory(timeline.feed.certain)
        reason = f"copying {fed} of input from the host outlasts the {duration(timeline.seconds)} of work"
        advice = (
            "feed less (narrower dtypes, smaller images, data that stays on the device), and prefetch the next batch"
        )
    if not fits:
        advice = "first make it fit in HBM: rematerialise, donate, lower the batch, or shard it"
    return Bottleneck(bound, limit, shares, reason, advice)


def input_seconds(timeline: Timeline) -> float:
    """To copy what surely comes from the host."""
    return timeline.feed.certain / timeline.chip.host_rate
