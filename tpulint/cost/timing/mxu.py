"""A matmul's time on the MXU."""

from tpulint.cost.layout.mxu import padded_flops, padded_shape
from tpulint.cost.lowering.precision import mxu_passes
from tpulint.cost.timing import fitted
from tpulint.cost.timing.ragged import ragged_grid
from tpulint.hardware.chips import Chip
from tpulint.ir.matmul import Matmul, matmul_of
from tpulint.ir.primitives import has_trait
from tpulint.ir.program import Op

_OPERAND_SHARE = 0.75
"""Of VMEM. The rest is the kernel's working space."""


def mxu_seconds(op: Op, chip: Chip) -> float:
    matmul = matmul_of(op)
    if not matmul.on_mxu:
        return 0.0
    flops, figure = padded_flops(matmul, chip), chip.flops_figure(min(_dtypes(op), key=chip.flops_rate))
    seconds = flops * mxu_passes(op) / (peak_rate(op, chip) * chip.share(figure))
    if grid := ragged_grid(op):
        return seconds * grid.repeats
    # A rate that was measured has the stalls in it.
    return seconds + (_stall_seconds(op, flops, chip) if chip.is_peak(figure) else 0.0)


def _stall_seconds(op: Op, flops: int, chip: Chip) -> float:
    """If neither operand fits in VMEM, tiles of both are read many times over, and the MXU waits for some."""
    matmul, bits = matmul_of(op), min(16, *(operand.bits for operand in op.inputs[:2]))
    smaller = matmul.taps * matmul.k * min(matmul.m * (matmul.batch if matmul.convolution else 1), matmul.n) * bits / 8
    if smaller <= chip.vmem_bytes * _OPERAND_SHARE:
        return 0.0
    return flops / fitted.FLOPS_PER_STALLED_BYTE * bits / 16 / chip.hbm_rate


def peak_rate(op: Op, chip: Chip) -> float:
    return min(map(chip.flops_rate, _dtypes(op)))


def _dtypes(op: Op) -> list[str]:
    return ["bf16"] if has_trait(op, "widens") else [operand.dtype for operand in op.inputs[:2]]


def weight_tiles(matmul: Matmul, chip: Chip) -> int:
    """How often a chip that holds its weights in the MXU must load it."""
    _, k, n = padded_shape(matmul, chip)
    return round((matmul.taps if matmul.convolution else matmul.batch) * k * n / chip.mxu_width**2)


def weight_tile_bytes(op: Op, chip: Chip) -> int:
    return weight_tiles(matmul_of(op), chip) * chip.mxu_width**2 * op.inputs[1].bits // 8
