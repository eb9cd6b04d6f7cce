"""How the compiler runs a gather or a scatter: as a slice, as selects, a tile for each index, or a serial loop."""

import math

from tpulint.cost.chips import LANES, Chip
from tpulint.cost.layout import round_up
from tpulint.graph import Op

_MOST_SELECTS = 64
"""A lookup in a vector of up to this length becomes a chain of selects."""
_SPARSE_CORE_BYTES = 32
"""The least that a SparseCore reads. The compiler gives it the gathers, on chips that have one."""
LOOP_KERNELS = 5
"""What one trip of a serial loop was rated, in start-ups of a kernel."""


def is_indexed(op: Op) -> bool:
    return op.primitive.startswith(("gather", "scatter"))


def index_count(op: Op) -> int:
    return math.prod(op.inputs[1].shape[:-1])


def is_slice(op: Op) -> bool:
    return index_count(op) <= 1


def window(op: Op) -> dict[int, int]:
    """For each axis of the operand along which one index takes a run of elements, the run's length."""
    if op.primitive == "dynamic_update_slice":
        return dict(enumerate(op.inputs[1].shape))
    if op.primitive == "gather":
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
    if op.primitive == "gather":
        # One window from each row of a batch is still gathered.
        return not is_slice(op) and sum(size > 1 for size in partial) > bool(op.params["operand_batching_dims"])
    return not is_slice(op) and bool(partial)


def is_select(op: Op) -> bool:
    """Whether it becomes a comparison with an iota: a tiny lookup table, or the gradient of one pick from each row."""
    operand = op.inputs[0]
    if op.primitive == "gather":
        return operand.size <= _MOST_SELECTS and row_length(op) == 1
    rows = math.prod(operand.shape[axis] for axis in op.params["operand_batching_dims"])
    return row_length(op) == 1 and 1 < rows == index_count(op)


def touched_bytes(op: Op, chip: Chip) -> int:
    """What it reads of its operand. Each index costs the whole of the tiles that its row lies in."""
    if op.primitive == "dynamic_update_slice":
        return op.inputs[1].data_bytes
    bits, count = op.inputs[0].bits, index_count(op)
    if is_slice(op) or is_serial(op):
        return count * row_length(op) * bits // 8
    if chip.sparse_cores and op.primitive == "gather":
        return count * round_up(row_length(op) * bits // 8, _SPARSE_CORE_BYTES)
    *slabs, sublanes, lanes = [1, 1, *(size for size in window(op).values() if size > 1)]
    tiles = count * math.prod(slabs) * round_up(sublanes, chip.sublanes) * round_up(lanes, LANES) * bits // 8
    # The compiler sorts the indices of a scatter of rows, and so visits no tile twice.
    return min(tiles, op.inputs[0].data_bytes) if op.primitive != "gather" and lanes > 1 else tiles


def least_bytes(op: Op, chip: Chip) -> int:
    """No cycles say what a lookup of rows that fill the lanes takes, so its time is that of the rows alone."""
    touched = touched_bytes(op, chip)
    if not is_indexed(op) or row_length(op) < LANES:
        return touched
    return min(touched, index_count(op) * row_length(op) * op.inputs[0].bits // 8)
