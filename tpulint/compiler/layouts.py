"""Reads an array's shape and layout as the compiler prints them, such as `bf16[8,300]{1,0:T(8,128)(2,1)}`."""

import math
import re
from functools import cache
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.ir.program import Tensor

_ARRAY = re.compile(r"\b([a-z]\w*)\[([\d,<=]*)\](?:\{([\d,]*)(?::([^}]*))?\})?")
_TILE, _SPACE, _WIDTH = re.compile(r"T\(([\d,]+)\)"), re.compile(r"S\((\d+)\)"), re.compile(r"E\((\d+)\)")


class Buffer(NamedTuple):
    tensor: Tensor
    order: tuple[int, ...]
    """The axes, from the one in the lanes to the outermost."""
    tile: tuple[int, ...]
    in_hbm: bool
    """Or else it is in VMEM, in a register or on the host."""

    @property
    def bytes(self) -> int:
        sizes = [self.tensor.shape[axis] for axis in self.order] + [1] * len(self.tile)
        padded = [round_up(size, side) for size, side in zip(sizes, reversed(self.tile))]
        return math.prod([*padded, *sizes[len(padded) :]]) * self.tensor.bits // 8

    @property
    def tiled_sizes(self) -> tuple[int, int]:
        """The lengths of the axes in the lanes and in the sublanes."""
        lane, sublane, *_ = *(self.tensor.shape[axis] for axis in self.order), 1, 1
        return lane, sublane

    @property
    def layout(self) -> str:
        return f"{{{_joined(self.order)}{f':T({_joined(self.tile)})' if self.tile else ''}}}"


def _joined(numbers: tuple[int, ...]) -> str:
    return ",".join(map(str, numbers))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


@cache
def buffers_in(text: str) -> tuple[Buffer, ...]:
    """Several for a tuple."""
    return tuple(_buffer(*found) for found in _ARRAY.findall(text))


def _buffer(dtype: str, sizes: str, order: str, details: str) -> Buffer:
    shape, tile, space = _numbers(sizes), _TILE.search(details), _SPACE.search(details)
    width = _WIDTH.search(details) or re.search(r"(\d+)", dtype)
    bits = int(width[1]) if width else 8 * (dtype == "pred")
    name = "bool" if dtype == "pred" else re.sub(r"^s(?=\d)", "i", dtype)
    axes = _numbers(order) or tuple(reversed(range(len(shape))))
    return Buffer(Tensor(0, shape, name, bits), axes, _numbers(tile[1]) if tile else (), not space or space[1] == "0")
