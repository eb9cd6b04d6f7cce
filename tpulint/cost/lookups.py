"""Finds the gathers and scatters that run far below the speed of memory."""

from collections.abc import Iterator

from tpulint.cost.estimate import Estimate
from tpulint.cost.indexing import index_count, is_indexed, is_select, is_serial, is_slice, row_length
from tpulint.cost.waste import Waste

_SHORTEST_ROW = 16
"""In elements: an eighth of a tile's lanes."""
_FEWEST_TRIPS = 4


def _indexed(estimate: Estimate) -> Iterator[Waste]:
    for kernel, times in estimate.kernels():
        for op in kernel.ops if kernel.kind != "copy" else ():
            if is_indexed(op) and not is_slice(op) and not is_select(op):
                how = "gather" if op.primitive == "gather" else "scatter"
                yield Waste(op, kernel.seconds * times, kernel.hbm_bytes * times, times, how)


def element_lookups(estimate: Estimate) -> Iterator[Waste]:
    return (each for each in _indexed(estimate) if row_length(each.op) < _SHORTEST_ROW and not is_serial(each.op))


def serial_lookups(estimate: Estimate) -> Iterator[Waste]:
    return (each for each in _indexed(estimate) if is_serial(each.op) and index_count(each.op) >= _FEWEST_TRIPS)


def table_lookups(estimate: Estimate) -> Iterator[Waste]:
    """Of whole rows of a matrix, and their gradients."""
    for each in _indexed(estimate):
        table = each.op.inputs[0]
        if len(table.shape) == 2 and row_length(each.op) == table.shape[1] > 1:
            yield each
