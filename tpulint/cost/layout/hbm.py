"""How many bytes an array takes in HBM once XLA has tiled it."""

from itertools import permutations

from tpulint.base.arithmetic import round_up
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.program import Tensor

_WORD_BITS = 32
_LONGEST_VECTOR_TILE = 1024
_BEST_TILES: dict[object, tuple[int, int]] = {}
"""A model repeats its few shapes thousands of times."""


def _packing(bits: int) -> int:
    """How many elements share one 32-bit word."""
    return max(1, _WORD_BITS // bits)


def _sublanes(size: int, bits: int, chip: Chip) -> int:
    if size > 4:
        return round_up(size, chip.sublanes)
    return max(4 if size == 3 else size, _packing(bits))


def tile_growth(lane: int, sublane: int, bits: int, chip: Chip) -> tuple[int, int]:
    """The padded and the real element count of two axes that share a tile."""
    return round_up(lane, LANES) * _sublanes(sublane, bits, chip), lane * sublane


def bytes_in_tile(tensor: Tensor, lane: int, sublane: int, chip: Chip) -> int:
    """The size with axes of these two lengths in the lanes and the sublanes."""
    padded, real = tile_growth(lane, sublane, tensor.bits, chip)
    return tensor.size * padded * tensor.bits // (8 * real)


def best_tile(tensor: Tensor, chip: Chip) -> tuple[int, int]:
    """The lengths of the lane and sublane axes that XLA picks when it is free to: those that pad least."""
    key = tensor.shape, tensor.bits, chip.sublanes
    if key not in _BEST_TILES:
        pairs = permutations(reversed(tensor.shape), 2)
        lane, sublane = min(pairs, key=lambda pair: bytes_in_tile(tensor, pair[0], pair[1], chip))
        _BEST_TILES[key] = lane, sublane
    return _BEST_TILES[key]


def hbm_bytes(tensor: Tensor, chip: Chip) -> int:
    if not tensor.data_bytes or tensor.on_host:
        return 0
    if len(tensor.shape) > 1:
        lane, sublane = best_tile(tensor, chip)
        return bytes_in_tile(tensor, lane, sublane, chip)
    tile = LANES * _packing(tensor.bits)
    while tile < min(tensor.size, _LONGEST_VECTOR_TILE):
        tile *= 2
    return round_up(tensor.size, tile) * tensor.bits // 8
