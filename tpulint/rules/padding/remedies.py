"""Prices a call again with a misaligned size changed, to tell whether changing it pays."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.timing.kernels import Kernel
from tpulint.cost.timing.vector import vector_slots
from tpulint.diagnostics.impact import Saves
from tpulint.ir.matmul import Matmul, matmul_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Tensor
from tpulint.rules.base import Subject
from tpulint.rules.padding.causes import Cause
from tpulint.static.origins.dimensions import Dimension

_SMALLEST = 0.75
"""Of the size. Anything smaller is another model."""


class Remedy(NamedTuple):
    saves: Saves
    size: int | None = None
    """The one that was priced, if that is the remedy."""


def best_remedy(causes: list[Cause], subject: Subject) -> Remedy:
    """The causes share a size, and the first is the costliest."""
    cause, origins = causes[0], subject.origins
    if cause.heads:
        # Fewer, wider heads do the same work. The compiler charges for their padding even where HBM sets the pace.
        return Remedy(Saves(sum(each.mxu_seconds for each in causes)))
    if cause.blame == "batch":
        # Real rows take the place of the padding, so it is each example that gets cheaper.
        growth, ops = cause.padded_size / cause.size, {id(m.use.op) for each in causes for m in each.misfits}
        priced = _resized(causes, cause.padded_size, subject)
        ours = (each for each in priced if any(id(op) in ops for op in each[0].ops))
        return Remedy(Saves(sum(max(0.0, before - after / growth) for _, before, after in ours)))
    unhidden = Remedy(Saves(sum(each.seconds for each in causes), by="removing the padding"))
    if not cause.split and origins.is_batch(cause.worst.use.op, cause.role):
        return unhidden
    if not cause.split and (fixed_by := origins.surely_fixed_by(cause.worst.use.op, cause.role)):
        return Remedy(Saves(obstacle=f"{fixed_by} sets this size"))
    causes = [each for each in causes if each.split or not origins.surely_fixed_by(each.worst.use.op, each.role)]
    padding = sum(each.mxu_seconds for each in causes)
    if padding < subject.thresholds.saving_share * subject.timeline.seconds:
        # Whatever more a smaller size saves comes from shrinking the model, not from aligning it.
        return unhidden
    sizes = [each.size for each in cause.nearest() if each and each.size >= _SMALLEST * cause.size and each.change < 0]
    savings = ((sum(before - after for _, before, after in _resized(causes, size, subject)), size) for size in sizes)
    saved, size = max(savings, default=(0.0, 0))
    if cause.split:
        # Splitting it fewer ways would remove the padding, at the same size.
        return Remedy(Saves(saved), size * cause.split.ways) if saved > unhidden.saves.seconds else unhidden
    return Remedy(Saves(saved), size) if saved > 0 else Remedy(Saves(obstacle="no aligned size near it is quicker"))


def _resized(causes: list[Cause], size: int, subject: Subject) -> Iterator[tuple[Kernel, float, float]]:
    """The kernels whose matmuls or arrays have the size, each with its time before and after it changes."""
    chip, dimensions, ratio = subject.chip, subject.origins.dimensions, size / causes[0].size
    shapes: dict[int, Matmul] = {}
    changed: set[Dimension] = set()
    for misfit in (misfit for cause in causes for misfit in cause.misfits):
        op = misfit.use.op
        shapes[id(op)] = shapes.get(id(op), misfit.use.shape).resized(misfit.roles, round(size * misfit.multiple))
        changed.update(filter(None, (dimensions.of(op, role) for role in misfit.roles)))

    def scale(tensor: Tensor) -> float:
        return math.prod(ratio for dimension in dimensions.in_array(tensor) if dimension in changed)

    def mean(scales: list[tuple[float, float]]) -> float:
        whole = sum(weight for _, weight in scales)
        return sum(factor * weight for factor, weight in scales) / whole if whole else 1

    for slot, kernel, times in subject.timeline.slots():
        arrays = [*slot.group.reads.items(), *((array, array.bytes) for array in slot.group.writes)]
        matmuls = [(op, padded_flops(matmul_of(op), chip)) for op in kernel.ops if kind_of(op) == "matmul"]
        mxu = mean([(padded_flops(shapes[id(op)], chip) / old if id(op) in shapes else 1, old) for op, old in matmuls])
        moved = mean([(scale(array.tensor), size) for array, size in arrays])
        if (mxu, moved) != (1, 1) or any(id(op) in shapes for op, _ in matmuls):
            vector = mean([(scale(op.outputs[0]), vector_slots(op)) for op in kernel.ops if op.outputs])
            after = replace(
                kernel,
                mxu_seconds=kernel.mxu_seconds * mxu,
                vector_seconds=kernel.vector_seconds * vector,
                memory_seconds=kernel.memory_seconds * moved,
            )
            yield kernel, kernel.seconds * times, after.seconds * times
