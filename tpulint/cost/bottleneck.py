"""What limits a step, and the advice that fits."""

from typing import NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.timeline import Timeline

_WELL_USED = 0.7


class Bottleneck(NamedTuple):
    bound: str
    reason: str
    advice: str


def bottleneck(timeline: Timeline) -> Bottleneck:
    found = _by_bound(timeline)
    if timeline.memory.peak_bytes > timeline.chip.usable_hbm_bytes:
        return found._replace(advice="first make it fit in HBM: rematerialise, donate, lower the batch, or shard it")
    return found


def _by_bound(timeline: Timeline) -> Bottleneck:
    if timeline.offload_seconds > timeline.seconds / 2:
        return Bottleneck(
            "host",
            f"{percent(timeline.offload_seconds / timeline.seconds)} of the time waits for offloaded arrays",
            "offload less: keep in HBM what fits, and rematerialise what costs less to compute again than to copy",
        )
    if timeline.bound == "host":
        return Bottleneck(
            "host",
            f"copying {memory(timeline.feed.certain)} of input from the host outlasts the "
            f"{duration(timeline.seconds)} of work",
            "feed less (narrower dtypes, smaller images, data that stays on the device), and prefetch the next batch",
        )
    if timeline.bound == "network":
        return Bottleneck(
            "network",
            f"{percent(timeline.network_seconds / timeline.seconds)} of the time is in collectives",
            "give each device more of the batch, or split the model over fewer devices",
        )
    shares = timeline.bound_shares
    if shares["start-up"] > max(shares["mxu"], shares["vector"], shares["memory"]):
        return Bottleneck(
            timeline.bound,
            f"{percent(shares['start-up'])} of the time goes to starting small kernels",
            "raise the batch, or batch like ops with vmap, so that each kernel does more",
        )
    if timeline.bound == "memory":
        return Bottleneck(
            "memory",
            f"{percent(shares['memory'])} of the time is in kernels that wait for HBM",
            "change layouts that force copies, raise the batch, or rematerialise what costs less to compute again "
            "than to store",
        )
    if shares["vector"] > shares["mxu"]:
        return Bottleneck(
            "compute",
            f"{percent(shares['vector'])} of the time is in kernels that wait for the vector unit, not the MXU",
            "tune the costliest kernel: cheaper functions and random numbers, no sorts, or a matmul in their place",
        )
    advice = "tune the shapes (multiples of the MXU's width), the precision, or the costliest kernel"
    if timeline.mxu_use >= _WELL_USED:
        advice = "little is wasted; only fewer FLOPs or a narrower dtype would make it much faster"
    return Bottleneck("compute", f"{percent(shares['mxu'])} of the time is in kernels that keep the MXU busy", advice)
