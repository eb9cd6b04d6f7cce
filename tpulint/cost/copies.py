"""Finds the kernels that only move data, and the passes over HBM that no matmul hides."""

from collections.abc import Iterator

from tpulint.cost.estimate import Estimate
from tpulint.cost.indexing import is_indexed
from tpulint.cost.kernels import Kernel
from tpulint.cost.kinds import kind_of
from tpulint.cost.lowering import Array
from tpulint.cost.plan import Step
from tpulint.cost.waste import Waste
from tpulint.graph import Op

_SAME_DATA = ("slice", "copy", "update")
_SMALL_PIECE = 1 / 8


def layout_copies(estimate: Estimate) -> Iterator[Waste]:
    """`how` is `strided`, `reversed`, `transpose` or `reshape`."""
    for kernel, times in estimate.kernels():
        op, kind = kernel.root, kind_of(kernel.root)
        if kernel.kind == "copy" and kind in ("slice", "transpose", "reshape", "broadcast"):
            how = {"slice": "strided", "pad": "strided"}.get(how := how_copied(op), how)
            yield Waste(op, kernel.seconds * times, kernel.hbm_bytes * times, times, how)


def how_copied(op: Op) -> str:
    """The case that a rearranging op is, should it copy."""
    kind = kind_of(op)
    if kind != "slice":
        return {"transpose": kind, "concatenate": "join"}.get(kind, "reshape")
    if any(stride > 1 for stride in op.params.get("strides") or ()):
        return "strided"
    return {"rev": "reversed", "pad": "pad"}.get(op.primitive, "slice")


def copying_joins(estimate: Estimate) -> Iterator[Waste]:
    """`how` is `restack` for an argument cut up and joined again, `append` for a little added to one, or `join`."""
    for plan, times in estimate.runs:
        counted: set[Kernel] = set()
        writers = {array: step for step in plan.steps for array in step.group.writes}
        for step in plan.steps:
            if step.kernel and kind_of(step.op) == "concatenate":
                how = _kind_of_join(step)
                cuts = [cut for piece in step.group.lead.inputs for cut in _cuts(piece, writers) if how == "restack"]
                kernels = {each.kernel for each in (step, *cuts) if each.kernel} - counted
                counted |= kernels
                seconds, size = sum(k.seconds for k in kernels), sum(k.hbm_bytes for k in kernels)
                yield Waste(step.op, seconds * times, size * times, times, how)


def _source(array: Array) -> Array:
    while array.maker and (array.maker.role in _SAME_DATA or kind_of(array.maker.op) == "concatenate"):
        array = array.maker.inputs[0]
    return array


def _kind_of_join(step: Step) -> str:
    pieces, size = step.group.lead.inputs, step.op.outputs[0].size
    first, *others = {_source(piece) for piece in pieces}
    if not others and not first.maker and first.tensor.size == size and len(first.tensor.shape) > 2:
        along = step.op.params.get("dimension", step.op.params.get("axis", 0))
        return "restack" if along == 0 else "join"
    largest = max(pieces, key=lambda piece: piece.bytes)
    return "append" if not _source(largest).maker and size - largest.tensor.size <= size * _SMALL_PIECE else "join"


def _cuts(piece: Array, writers: dict[Array, Step]) -> Iterator[Step]:
    while piece.maker and piece.maker.role in _SAME_DATA:
        if piece.maker.role != "update" and piece in writers:
            yield writers[piece]
        piece = piece.maker.inputs[0]


def unhidden_passes(estimate: Estimate) -> Iterator[Waste]:
    """Elementwise work and reductions in kernels of their own. Pooling, and an update of the weights, have to be."""
    for plan, times in estimate.runs:
        for step in plan.steps:
            kernel = step.kernel
            if not kernel or kernel.kind not in ("elementwise", "reduction"):
                continue
            if any(is_indexed(op) or "window_dimensions" in op.params for op in kernel.ops):
                continue
            read_arguments = {array.tensor.shape for array in step.group.reads if not array.maker}
            if not any(array.is_result and array.tensor.shape in read_arguments for array in step.group.writes):
                yield Waste(kernel.root, kernel.memory_seconds * times, kernel.hbm_bytes * times, times, kernel.kind)
