"""What an SVD costs to compile, as `benchmarks/compiler/record_svd.py` measured."""

from tpulint.graph import Op

COMPILE_SECONDS = {32: 1.3, 128: 3.5, 256: 9.4, 512: 145.4}
"""CPU seconds for an f32 matrix of each side."""


def is_complex(op: Op) -> bool:
    return op.inputs[0].dtype in ("c64", "c128")


def effective_side(op: Op) -> int:
    """The side of the square f32 matrix that takes as long. A QR first makes a tall one square."""
    return min(op.inputs[0].shape[-2:]) * (2 if is_complex(op) else 1)


def nearest_recorded(op: Op) -> tuple[int, float]:
    """The largest recorded side that it reaches, and the seconds for that."""
    side = max((side for side in COMPILE_SECONDS if side <= effective_side(op)), default=min(COMPILE_SECONDS))
    return side, COMPILE_SECONDS[side]
