"""How the compiler runs a gather or a scatter: as a slice, as selects, a tile for each index, or a serial loop."""

import math

from tpulint.ir.primitives import has_trait, kind_of
from tpulint.ir.program import Op

_MOST_SELECTS = 64
"""A lookup in a vector of up to this length becomes a chain of selects."""


def is_indexed(op: Op) -> bool:
    return has_trait(op, "indexed")


def index_count(op: Op) -> int:
    return math.prod(op.inputs[1].shape[:-1])


def is_slice(op: Op) -> bool:
    return index_count(op) <= 1


def window(op: Op) -> dict[int, int]:
    """For each axis of the operand along which one index takes a run of elements, the run's length."""
    if not is_indexed(op):
        return dict(enumerate(op.inputs[1].shape))
    if kind_of(op) == "gather":
        dropped = (*op.params["collapsed_slice_dims"], *op.params["operand_batching_dims"])
        return {axis: size for axis, size in enumerate(op.params["slice_sizes"]) if axis not in dropped}
    dropped = (*op.params["inserted_window_dims"], *op.params["operand_batching_dims"])
    axes = [axis for axis in range(len(op.inputs[0].shape)) if axis not in dropped]
    return {axis: op.inputs[2].shape[update] for axis, update in zip(axes, op.params["update_window_dims"])}


def row_length(op: Op) -> int:
    """The elements that one index reads or writes."""
    return math.prod(window(op).values())


def row_axes(op: Op) -> list[int]:
    """The axes that the operand must have in the lanes."""
    return [] if is_indexed(op) and is_serial(op) else [axis for axis, size in window(op).items() if size > 1]


def is_serial(op: Op) -> bool:
    """A window over part of an axis, as `vmap` makes of a dynamic slice or update, becomes a loop over the indices."""
    shape = op.inputs[0].shape
    partial = [size for axis, size in window(op).items() if size < shape[axis]]
    if kind_of(op) == "gather":
        # One window from each row of a batch is still gathered.
        return not is_slice(op) and sum(size > 1 for size in partial) > bool(op.params["operand_batching_dims"])
    return not is_slice(op) and bool(partial)


def is_select(op: Op) -> bool:
    """Whether it becomes a comparison with an iota: a tiny lookup table, or the gradient of one pick from each row."""
    operand = op.inputs[0]
    if kind_of(op) == "gather":
        return operand.size <= _MOST_SELECTS and row_length(op) == 1
    rows = math.prod(operand.shape[axis] for axis in op.params["operand_batching_dims"])
    return row_length(op) == 1 and 1 < rows == index_count(op)
