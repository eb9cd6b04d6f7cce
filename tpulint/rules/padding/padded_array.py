from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tpulint.base.units import memory, percent
from tpulint.cost.stored_arrays import StoredArray, stored_arrays
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.hardware.chips import LANES
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject

_LEAST_GROWTH = 1.5
_LISTED_FROM = 1 / 8
_USUAL_GROWTH = 4
"""Up to this, a convolution pads the narrow early layers of most image models at a small batch."""


def check(subject: Subject) -> Iterator[Problem]:
    threshold, skip = subject.thresholds.memory_padding_mib * 2**20, subject.silenced(RULE.code)
    causes: dict[tuple[bool, object], list[StoredArray]] = defaultdict(list)
    compiled = subject.compiled if subject.compiled and subject.compiled.executable else None
    for array in compiled.padded if compiled else stored_arrays(subject.timeline):
        wasteful = array.growth >= _LEAST_GROWTH and array.wasted_bytes >= threshold * _LISTED_FROM
        # TPU803 tells of what a Pallas kernel pins.
        in_kernel = array.pinned and array.op and array.op.primitive == "pallas_call"
        if wasteful and not in_kernel and not (array.op and skip(array.op)):
            # Under convolutions, one small batch is the cause for all the layers.
            causes[array.pinned, array.tile[0] if array.pinned else array.tile].append(array)
    for arrays in causes.values():
        worst = max(arrays, key=lambda array: array.wasted_bytes)
        sizes = f"takes {memory(worst.stored_bytes)} for {memory(worst.tensor.data_bytes)} of data"
        pinned = ", in the layout that a convolution pins" if worst.pinned else ""
        frames = {array.op.frames[0]: array for array in arrays if array.op and array.op.frames}
        frame = frame_of(worst.op)
        saved = _unpadded(arrays, subject.timeline)
        yield Problem(
            frame,
            f"{worst.tensor} {sizes}{pinned}",
            _advice(worst),
            Saves(sum(saved.values()), worst.wasted_bytes),
            occurrences=len(arrays),
            basis="compiler" if compiled else None,
            label=f"{worst.tensor}{worst.layout} grows {worst.growth:.3g}x",
            detail=f"{memory(worst.wasted_bytes)} of padding, "
            f"{percent(worst.wasted_bytes / subject.chip.hbm_bytes)} of a {subject.chip.name}'s HBM",
            cost={
                "shape": list(worst.tensor.shape),
                "data_bytes": worst.tensor.data_bytes,
                "padded_bytes": worst.stored_bytes,
                "wasted_bytes": worst.wasted_bytes,
                "pinned": worst.pinned,
            }
            | ({"layout": worst.layout} if compiled else {}),
            related=[(at, f"{array.tensor} grows {array.growth:.3g}x") for at, array in frames.items() if at != frame],
            kernels=subject.timeline.time_in(saved),
            measures=[measure(memory_padding_mib=worst.wasted_bytes / 2**20)],
        )


def _unpadded(arrays: list[StoredArray], timeline: Timeline) -> dict[Kernel, float]:
    """The time that each kernel would save if it did not move their padding."""
    made = (array for array in arrays if array.op and array.tensor in array.op.outputs)
    if arrays[0].pinned and all(array.growth <= _USUAL_GROWTH for array in made):
        return {}
    padded, saved = {array.tensor.id for array in arrays}, {}
    for slot, kernel, times in timeline.slots():
        moved = (array for array in (*slot.group.reads, *slot.group.writes) if array.tensor.id in padded)
        if padding := sum(max(0, array.bytes - array.tensor.data_bytes) for array in moved):
            after = replace(kernel, memory_seconds=max(0.0, kernel.memory_seconds - padding / timeline.chip.hbm_rate))
            saved[kernel] = (kernel.seconds - after.seconds) * times
    return saved


def _advice(array: StoredArray) -> str:
    if array.pinned:
        return (
            f"a convolution tiles its batch ({array.tile[0]}) and channels ({array.tile[1]}), and one must fill "
            f"{LANES} lanes: raise the batch, fold an axis that the window does not span into it, "
            "or fold pixels into channels"
        )
    return f"no axis comes close to filling {LANES} lanes: merge axes, or make one a multiple of {LANES}"


RULE = Rule(
    "TPU103", "padded-array", "An array takes far more memory than its data", check, thresholds=("memory-padding-mib",)
)
