"""A matmul's time on the MXU."""

from tpulint.cost.layout.mxu import padded_flops, padded_shape
from tpulint.cost.lowering.precision import mxu_passes
from tpulint.hardware.chips import Chip
from tpulint.ir.matmul import Matmul, matmul_of
from tpulint.ir.program import Op


def mxu_seconds(op: Op, chip: Chip) -> float:
    matmul = matmul_of(op)
    if not matmul.on_mxu:
        return 0.0
    return padded_flops(matmul, chip) * mxu_passes(op) / peak_rate(op, chip)


def peak_rate(op: Op, chip: Chip) -> float:
    return min(chip.flops_rate(operand.dtype) for operand in op.inputs[:2])


def weight_tiles(matmul: Matmul, chip: Chip) -> int:
    """How often a chip that holds its weights in the MXU must load it."""
    _, k, n = padded_shape(matmul, chip)
    return round((matmul.taps if matmul.convolution else matmul.batch) * k * n / chip.mxu_width**2)


def weight_tile_bytes(op: Op, chip: Chip) -> int:
    return weight_tiles(matmul_of(op), chip) * chip.mxu_width**2 * op.inputs[1].bits // 8
