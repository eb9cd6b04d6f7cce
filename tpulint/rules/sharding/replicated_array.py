from collections.abc import Iterator

from tpulint.base.units import memory, percent, plural
from tpulint.cost.memory.liveness import LiveArray
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op
from tpulint.rules.base import Rule, Subject

_LISTED_FROM = 1 / 4
_MOST_RELATED = 3


def replicated_arrays(timeline: Timeline) -> Iterator[LiveArray]:
    """Those at the peak, largest first. A weight that is gathered for one matmul is sharded, and is not among them."""
    sharding = timeline.program.sharding
    arguments = {tensor.id for tensor in timeline.program.body.inputs}
    for array in timeline.memory.at_peak if sharding else ():
        is_copy = array.role != "argument" and array.tensor.id in arguments
        if sharding and array.tensor.id in sharding.replicated and not is_copy:
            yield array


def check(subject: Subject) -> Iterator[Problem]:
    timeline, limits, skip = subject.timeline, subject.thresholds, subject.silenced(RULE.code)
    if not (sharding := timeline.program.sharding):
        return
    readers = {tensor.id: op for op in reversed(timeline.program.body.ops) for tensor in op.inputs}

    def op_of(array: LiveArray) -> Op | None:
        return array.op or readers.get(array.tensor.id)

    arrays = [array for array in replicated_arrays(timeline) if not ((op := op_of(array)) and skip(op))]
    if not arrays:
        return
    largest, total = arrays[0], sum(array.bytes for array in arrays)
    share = total / subject.chip.usable_hbm_bytes
    # Data parallelism replicates every weight on purpose, and that is right while they fit.
    is_usual = largest.bytes < limits.replicated_mib * 2**20 and share < limits.replicated_share
    fits = timeline.memory.peak_bytes <= subject.chip.usable_hbm_bytes
    saved = total - total // sharding.devices
    others = [array for array in arrays[1:] if array.bytes >= largest.bytes / 4]
    more = f", and {plural(len(others), 'other large array')} too" if others else ""
    message = f"each of {sharding.devices} devices holds all {memory(largest.bytes)} of {_named(largest)}{more}"
    frame = frame_of(op_of(largest))
    places = {frame_of(op_of(array)): array for array in reversed(others[:_MOST_RELATED])}
    axis = sharding.mesh[-1].name
    how = "a LayoutMap for keras.distribution.ModelParallel" if subject.program.is_keras else f"PartitionSpec({axis!r})"
    yield Problem(
        frame,
        message,
        f"split it over a mesh axis, as in {how}, at the price of a collective",
        Saves(peak_bytes=saved, obstacle="the step fits, and no one array is worth a collective" * (is_usual and fits)),
        occurrences=1 + len(others),
        label=f"{largest.tensor} is replicated",
        detail=f"{memory(total)} is replicated, {percent(share)} of a {subject.chip.name}'s HBM",
        cost={"bytes": largest.bytes, "replicated_bytes": total, "saved_bytes": saved, "devices": sharding.devices},
        related=[(place, _named(array)) for place, array in places.items() if place != frame],
        caveat="tpulint assumed the sharding" * sharding.is_assumed,
        measures=[measure(_LISTED_FROM, replicated_mib=largest.bytes / 2**20, replicated_share=share)],
    )


def _named(array: LiveArray) -> str:
    return f"`{array.name}`" if array.name else str(array.tensor)


RULE = Rule(
    "TPU704",
    "replicated-array",
    "A large array is held whole by every device",
    check,
    thresholds=("replicated-mib", "replicated-share"),
)
