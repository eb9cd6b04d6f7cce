"""The bytes that a gather or a scatter moves, and the time that its indices take."""

import math

from tpulint.base.arithmetic import round_up
from tpulint.cost.timing import fitted
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.indexing import index_count, is_indexed, is_serial, is_slice, row_length, window
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op

_SPARSE_CORE_BYTES = 32
"""The least that a SparseCore reads. The compiler gives it the gathers, on chips that have one."""
LOOP_KERNELS = 5
"""What one trip of a serial loop was rated, in start-ups of a kernel."""


def touched_bytes(op: Op, chip: Chip) -> int:
    """What it reads of its operand. Each index costs the whole of the tiles that its row lies in."""
    if not is_indexed(op):
        return op.inputs[1].data_bytes
    bits, count = op.inputs[0].bits, index_count(op)
    if is_slice(op) or is_serial(op):
        return count * row_length(op) * bits // 8
    if chip.sparse_cores and kind_of(op) == "gather":
        return count * round_up(row_length(op) * bits // 8, _SPARSE_CORE_BYTES)
    *slabs, sublanes, lanes = [1, 1, *(size for size in window(op).values() if size > 1)]
    tiles = count * math.prod(slabs) * round_up(sublanes, chip.sublanes) * round_up(lanes, LANES) * bits // 8
    # The compiler sorts the indices of a scatter of rows, and so visits no tile twice.
    return min(tiles, op.inputs[0].data_bytes) if kind_of(op) == "scatter" and lanes > 1 else tiles


def issue_seconds(op: Op) -> float:
    """The least that a gather or a scatter takes, however short its rows are."""
    return index_count(op) * fitted.INDEX_SECONDS


def least_bytes(op: Op, chip: Chip) -> int:
    """No cycles say what a lookup of rows that fill the lanes takes, so its time is that of the rows alone."""
    touched = touched_bytes(op, chip)
    if not is_indexed(op) or row_length(op) < LANES:
        return touched
    return min(touched, index_count(op) * row_length(op) * op.inputs[0].bits // 8)
