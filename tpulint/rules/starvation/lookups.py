"""Finds the gathers and scatters that run far below the speed of memory."""

from collections.abc import Iterator

from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import Waste
from tpulint.ir.indexing import index_count, is_indexed, is_select, is_serial, is_slice, row_length
from tpulint.ir.primitives import kind_of

_SHORTEST_ROW = 16
"""In elements: an eighth of a tile's lanes."""
_FEWEST_TRIPS = 4


def _indexed(timeline: Timeline) -> Iterator[Waste]:
    for kernel, times in timeline.kernels():
        for op in kernel.ops if kernel.kind != "copy" else ():
            if is_indexed(op) and not is_slice(op) and not is_select(op):
                yield Waste(op, kernel.seconds * times, kernel.hbm_bytes * times, times, kind_of(op), (kernel,))


def element_lookups(timeline: Timeline) -> Iterator[Waste]:
    return (each for each in _indexed(timeline) if row_length(each.op) < _SHORTEST_ROW and not is_serial(each.op))


def serial_lookups(timeline: Timeline) -> Iterator[Waste]:
    return (each for each in _indexed(timeline) if is_serial(each.op) and index_count(each.op) >= _FEWEST_TRIPS)


def table_lookups(timeline: Timeline) -> Iterator[Waste]:
    """Of whole rows of a matrix, and their gradients."""
    for each in _indexed(timeline):
        table = each.op.inputs[0]
        if len(table.shape) == 2 and row_length(each.op) == table.shape[1] > 1:
            yield each
