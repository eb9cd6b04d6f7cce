"""The blocks that Pallas refuses on a TPU. `benchmarks/compiler/record_pallas.py` asks the compiler about each kind."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.cost.chips import LANES, Chip
from tpulint.cost.layout import round_up
from tpulint.cost.pallas_kernel import PallasKernel, Window
from tpulint.cost.pallas_layout import block_of
from tpulint.graph import Op

SUBLANES = 8
"""Pallas asks for this on every chip and for every dtype."""
MOST_BUFFERS = 2


class RefusedBlock(NamedTuple):
    window: Window
    reason: Literal["tile", "vector", "scalar", "window in HBM", "buffers"]
    nearest: tuple[int | None, ...] = ()
    """The smallest block that covers it and is allowed."""


def refused_blocks(call: Op, kernel: PallasKernel, chip: Chip) -> Iterator[RefusedBlock]:
    return filter(None, (_refusal(window, call, kernel, chip) for window in kernel.windows if window.space != "other"))


def _refusal(window: Window, call: Op, kernel: PallasKernel, chip: Chip) -> RefusedBlock | None:
    array = window.array(call)._replace(shape=window.whole)
    if array.dtype == "key":
        return None
    if not array.shape:
        return RefusedBlock(window, "scalar") if kernel.grid or window.space != "smem" else None
    if window.space == "hbm" and not window.is_whole:
        return RefusedBlock(window, "window in HBM")
    if window.space != "hbm" and (window.buffers or 0) > MOST_BUFFERS:
        return RefusedBlock(window, "buffers")
    if len(array.shape) == 1:
        size = _vector_block(window.shape[0], array.shape[0], block_of(window, call).bits, chip)
        return RefusedBlock(window, "vector", (size,)) if size != window.shape[0] else None
    tile = [
        size if size == whole or size % multiple == 0 else min(round_up(size, multiple), whole)
        for size, whole, multiple in zip(window.shape[-2:], array.shape[-2:], (SUBLANES, LANES))
    ]
    return RefusedBlock(window, "tile", (*window.block[:-2], *tile)) if tuple(tile) != window.shape[-2:] else None


def least_vector_block(bits: int) -> int:
    return LANES * max(1, 32 // bits)


def _vector_block(size: int, whole: int, bits: int, chip: Chip) -> int:
    """The whole vector, a multiple of a full tile, or a power of two that fills the lanes."""
    allowed = min(round_up(size, chip.sublanes * LANES), max(least_vector_block(bits), 1 << (size - 1).bit_length()))
    return size if size in (whole, allowed) else min(allowed, whole)
