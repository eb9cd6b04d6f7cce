"""Finds the arrays in HBM whose tiles are largely padding."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.layout.hbm import best_tile, hbm_bytes
from tpulint.cost.layout.tiling import image_tiles, is_image
from tpulint.cost.timeline import Timeline
from tpulint.ir.program import Op, Tensor


class StoredArray(NamedTuple):
    tensor: Tensor
    stored_bytes: int
    tile: tuple[int, int]
    """The lengths of the two axes in the tile; batch and channels where a convolution pins them."""
    op: Op | None
    """The op that pins, makes or first reads it."""
    pinned: bool = False
    layout: str = ""
    """As the compiler prints it, if it is the compiler's."""

    @property
    def wasted_bytes(self) -> int:
        return self.stored_bytes - self.tensor.data_bytes

    @property
    def growth(self) -> float:
        return self.stored_bytes / self.tensor.data_bytes


def stored_arrays(timeline: Timeline) -> list[StoredArray]:
    """Each argument, and each result that leaves a kernel, once, in the largest layout that it takes."""
    largest: dict[int, StoredArray] = {}
    for array in (*_free_arrays(timeline), *_pinned_arrays(timeline)):
        known = largest.get(array.tensor.id)
        if known is None or array.stored_bytes > known.stored_bytes:
            largest[array.tensor.id] = array
    return list(largest.values())


def _free_arrays(timeline: Timeline) -> Iterator[StoredArray]:
    body, chip = timeline.program.body, timeline.chip
    first_reader = {tensor.id: op for op in reversed(body.ops) for tensor in op.inputs}
    arrays = [(first_reader.get(tensor.id), tensor) for tensor in body.inputs]
    arrays += [written for kernel, _ in timeline.kernels() for written in kernel.writes]
    for op, tensor in arrays:
        if len(tensor.shape) > 1 and tensor.data_bytes:
            yield StoredArray(tensor, hbm_bytes(tensor, chip), best_tile(tensor, chip), op)


def _pinned_arrays(timeline: Timeline) -> Iterator[StoredArray]:
    for op, shape, _ in timeline.matmuls:
        if shape.convolution and shape.flops:
            input_axes, _, output_axes = op.params["dimension_numbers"]
            for tensor, axes in ((op.inputs[0], input_axes), (op.outputs[0], output_axes)):
                batch, channels = tensor.shape[axes[0]], tensor.shape[axes[1]]
                size = image_tiles(tensor, axes, timeline.chip)[1]
                if is_image(tensor, axes):
                    yield StoredArray(tensor, size, (batch, channels), op, pinned=True)
