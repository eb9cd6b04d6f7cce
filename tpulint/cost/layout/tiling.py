"""Follows which two axes of each array are tiled, to tell the ops that only rename memory from those that copy it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from tpulint.cost.layout.hbm import bytes_in_tile, hbm_bytes
from tpulint.cost.layout.mxu import spread_batch
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import free_axes
from tpulint.ir.program import Op, Tensor

_MOST_GROWTH = 4
"""Beyond this much padding, the compiler gives up on keeping the last axis in the lanes."""


class Tile(NamedTuple):
    """Axes of an array. One with under two axes that are longer than 1 has no sublane axis."""

    lane: int
    sublane: int | None = None


Tiles = tuple[Tile, ...]
"""Those that an array can have at no cost, the likeliest first. Empty for one that can have any, as a broadcast can."""


def long_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def tiled_bytes(tensor: Tensor, tiles: Tiles, chip: Chip) -> int:
    if not tensor.shape:
        return 0  # Scalars live in registers.
    if not tiles or tiles[0].sublane is None or not tensor.size:
        return hbm_bytes(tensor, chip)
    return bytes_in_tile(tensor, tensor.shape[tiles[0].lane], tensor.shape[tiles[0].sublane], chip)


def _smallest_first(tensor: Tensor, pairs: Iterable[tuple[int, int]], chip: Chip) -> Tiles:
    return tuple(sorted((Tile(*pair) for pair in pairs), key=lambda tile: tiled_bytes(tensor, (tile,), chip)))


def free_tiles(tensor: Tensor, chip: Chip, lanes: Iterable[int] | None = None) -> Tiles:
    """Every tile, or those with one of these axes in the lanes. Arguments and results take the first."""
    axes = long_axes(tensor.shape)[::-1]
    if len(axes) < 2:
        return tuple(map(Tile, axes))
    allowed = set(axes if lanes is None else lanes).intersection(axes) or set(axes)
    return _smallest_first(tensor, (pair for pair in permutations(axes, 2) if pair[0] in allowed), chip)


def product_tiles(op: Op, chip: Chip) -> Tiles:
    """A matmul can write its result either way round."""
    (lhs, *_), out = op.inputs, op.outputs[0]
    (contracted, _), (batched, _) = op.params["dimension_numbers"]
    axes, columns_from = long_axes(out.shape), len(batched) + len(free_axes(lhs, contracted, batched))
    rows, columns = [a for a in axes if len(batched) <= a < columns_from], [a for a in axes if a >= columns_from]
    if not rows or not columns:
        return free_tiles(out, chip, rows + columns)[:1]
    column = max(reversed(columns), key=lambda axis: out.shape[axis] % LANES == 0)
    row = max(reversed(rows), key=lambda axis: (out.shape[axis] % LANES == 0, out.shape[axis] % chip.sublanes == 0))
    others = [(column, axis) for axis in rows if axis != row]
    return _smallest_first(out, [(column, row), (row, column)], chip) + _smallest_first(out, others, chip)


def image_tiles(tensor: Tensor, axes: Sequence[int], chip: Chip) -> tuple[Tiles, int]:
    """A convolution keeps batch and channels in the tile, whichever way round pads less. Also gives the size."""
    batch, channels = spread_batch(tensor.shape[axes[0]], chip), tensor.shape[axes[1]]
    upright, turned = bytes_in_tile(tensor, channels, batch, chip), bytes_in_tile(tensor, batch, channels, chip)
    tiles = Tile(axes[1], axes[0]), Tile(axes[0], axes[1])
    return (tiles, upright) if upright <= turned else (tiles[::-1], turned)


def moved(tiles: Tiles, places: dict[int, int]) -> Tiles:
    """The tiles after an op that takes each axis to a new place. A tile that loses an axis is dropped."""
    return tuple(
        Tile(places[lane], None if sublane is None else places[sublane])
        for lane, sublane in tiles
        if lane in places and (sublane is None or sublane in places)
    )


def _runs(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[int, int, bool]]:
    """For each run of axes that a reshape splits or merges: its last axis on each side, and whether it is unchanged."""
    old, new = long_axes(before), long_axes(after)
    while old and new:
        source, target = old.pop(), new.pop()
        left, right = before[source], after[target]
        yield source, target, left == right
        while left != right:
            if left < right:
                left *= before[old.pop()]
            else:
                right *= after[new.pop()]


def reshaped(tiles: Tiles, before: Tensor, after: Tensor, chip: Chip) -> Tiles:
    """The tiles that a reshape leaves whole: each of their axes ends a run, in a multiple of the tile on both sides."""
    lanes: dict[int, int] = {}
    sublanes: dict[int, int] = {}
    for source, target, unchanged in _runs(before.shape, after.shape):
        for places, length in ((lanes, LANES), (sublanes, chip.sublanes)):
            if unchanged or before.shape[source] % length == after.shape[target] % length == 0:
                places[source] = target
    kept = (
        Tile(lanes[lane], None if sublane is None else sublanes[sublane])
        for lane, sublane in tiles
        if lane in lanes and (sublane is None or sublane in sublanes)
    )
    return tuple(tile for tile in kept if tile.sublane is not None or len(long_axes(after.shape)) < 2)


def tile_after_copy(before: Tensor, after: Tensor, chip: Chip) -> Tiles:
    """Of a reshape that must copy: one that needs no second copy if it pads little, or else the last axis."""
    smallest = hbm_bytes(after, chip)
    for tile in reshaped(free_tiles(before, chip), before, after, chip):
        if tiled_bytes(after, (tile,), chip) <= 1.1 * smallest:
            return (tile,)
    last = free_tiles(after, chip, long_axes(after.shape)[-1:])[:1]
    return last if tiled_bytes(after, last, chip) <= _MOST_GROWTH * smallest else free_tiles(after, chip)[:1]


def is_image(tensor: Tensor, axes: Sequence[int]) -> bool:
    """An array with no image to speak of is a weight gradient, which takes the weights' layout."""
    return tensor.size > 64 * tensor.shape[axes[0]] * tensor.shape[axes[1]]
