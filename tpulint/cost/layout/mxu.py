"""The shape in which the MXU runs a matmul or a convolution. `docs/cost-model.md` has the evidence."""

import math
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import ROLES, Matmul, Role


class Padded(NamedTuple):
    m: float
    k: float
    n: float

    def size(self, role: Role) -> float:
        return self[ROLES.index(role)]


def spread_batch(images: int, chip: Chip) -> int:
    """The compiler fills out a batch of under 8 by cutting each image into 8 strips."""
    return images * chip.sublanes if images < chip.sublanes else images


def padded_shape(matmul: Matmul, chip: Chip) -> Padded:
    """K fills the MXU's width. So does one of M and N, whichever is cheaper; the other only fills the sublanes."""
    if not matmul.on_mxu:
        return Padded(matmul.m, matmul.k, matmul.n)
    width, rows, k = chip.mxu_width, matmul.m, float(round_up(matmul.k, chip.mxu_width))
    if matmul.convolution:
        rows = spread_batch(matmul.m, chip)
        # Narrow groups run side by side as one dense block, and the window's taps share the MXU's rows.
        channels = max(matmul.k, min(LANES, matmul.k * matmul.groups))
        channels = round_up(channels, chip.sublanes) if channels > 4 else channels
        taps = max(1, math.ceil(matmul.taps))
        k = round_up(taps * channels, width) / taps
    if chip.holds_weights:
        return Padded(matmul.m, k, round_up(matmul.n, width))
    m, n = min(
        (round_up(rows, chip.sublanes), round_up(matmul.n, width)),
        (round_up(rows, width), round_up(matmul.n, chip.sublanes)),
        key=math.prod,
    )
    return Padded(m * matmul.m / rows, k, n)


def padded_flops(matmul: Matmul, chip: Chip) -> int:
    return round(2 * matmul.batch * matmul.taps * math.prod(padded_shape(matmul, chip)))
