"""The compiler runs a ragged dot as a kernel over a grid of tiles, and visits a tile once for each group in it."""

import math
from typing import NamedTuple

from tpulint.ir.matmul import matmul_of
from tpulint.ir.program import Op

_TILE = 512


class RaggedGrid(NamedTuple):
    repeats: float
    """The MXU's work, over that of a plain matmul of the same rows."""
    read_bytes: int
    """Each step fetches a tile of both operands."""


def ragged_grid(op: Op) -> RaggedGrid | None:
    """None for any other op. The groups' sizes are data, so each is taken to end inside a tile."""
    if "group_dimensions" not in op.params or not (shape := matmul_of(op)).on_mxu:
        return None
    m, k, n = (min(size, _TILE) for size in shape[:3])
    # The gradient of the weights contracts over the ragged axis.
    rows, tile = (shape.m, m) if op.params["group_dimensions"] else (shape.k, k)
    repeats = 1 + (min(op.inputs[2].shape[-1], rows) - 1) / math.ceil(rows / tile)
    steps = shape.batch * shape.m * shape.k * shape.n / (m * k * n) * repeats
    return RaggedGrid(repeats, round(steps * k * (m * op.inputs[0].bits + n * op.inputs[1].bits) / 8))
