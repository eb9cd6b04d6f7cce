from collections import defaultdict
from collections.abc import Iterator

from tpulint.base.units import decimal, duration, percent
from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import Waste, by_line, total
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.primitives import primitive_of
from tpulint.rules.base import EXAMPLE_BATCH, Rule, Subject
from tpulint.rules.starvation.step_share import other_lines


def collectives_by_axis(timeline: Timeline) -> list[tuple[str, list[Waste]]]:
    """The costliest axes first. `how` is the collective's usual name."""
    axes: dict[str, list[Waste]] = defaultdict(list)
    for kernel, times in timeline.kernels():
        if kernel.kind == "collective":
            op = kernel.root
            size = max(tensor.data_bytes for tensor in op.inputs + op.outputs)
            how = primitive_of(op).collective or ""
            over = " and ".join(repr(axis.name) for axis in op.params["mesh_axes"])
            axes[over].append(Waste(op, kernel.seconds * times, size * times, times, how))
    return sorted(axes.items(), key=lambda item: -sum(waste.seconds for waste in item[1]))


def check(subject: Subject) -> Iterator[Problem]:
    timeline, limits = subject.timeline, subject.thresholds
    if not (sharding := timeline.program.sharding) or not timeline.seconds:
        return
    share = timeline.network_seconds / timeline.seconds
    axes = collectives_by_axis(timeline)
    if share <= limits.network_share or not axes:
        return
    over, collectives = axes[0]
    lines = by_line(collectives, timeline, subject.silenced(RULE.code))
    if not lines:
        return
    whole, worst, work = total(collectives, timeline), lines[0].worst, timeline.seconds - timeline.network_seconds
    caveat = "" if timeline.matmuls or worst.op.params.get("implied") else "the call has no matmul"
    if sharding.batch and over == " and ".join(repr(axis.name) for axis in sharding.batch.axes):
        caveat = caveat or EXAMPLE_BATCH * (subject.trace.origin == "discovered")
        growth = timeline.network_seconds / (work or 1)
        advice = f"give each device more of the batch (about {max(2, round(growth))} times), or accumulate gradients"
    else:
        advice = f"make {over} smaller and split the batch over those devices instead"
    implied = ", which the shardings imply" if worst.op.params.get("implied") else ""
    message = f"the step is network-bound: collectives take {percent(share)} of its time, most on the mesh axis {over}"
    yield Problem(
        lines[0].frame,
        message,
        advice,
        TimeSpent(timeline.network_seconds, limits.network_share),
        occurrences=lines[0].times,
        label=f"{worst.how} of {max(worst.op.inputs + worst.op.outputs, key=lambda tensor: tensor.size)}{implied}",
        detail=f"about {duration(whole.seconds)} for {decimal(whole.bytes, 'B')} over {over}, "
        f"against {duration(work)} of work on each device",
        cost={
            "network_share": share,
            "network_seconds": timeline.network_seconds,
            "axes": [axis.name for axis in worst.op.params["mesh_axes"]],
            "collective": worst.how,
            "bytes": whole.bytes,
        },
        related=other_lines(lines, lines[0]),
        kernels=timeline.time_in(kernel for kernel, _ in timeline.kernels() if kernel.kind == "collective"),
        caveat=caveat,
        measures=[measure(network_share=share), measure(network_microseconds=timeline.network_seconds * 1e6)],
    )


RULE = Rule(
    "TPU705",
    "network-bound",
    "Collectives take longer than the work between them",
    check,
    thresholds=("network-share", "network-microseconds"),
)
