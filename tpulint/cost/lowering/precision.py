"""What a dtype or a precision multiplies an op's time by, as `benchmarks/compiler/record_precision.py` measured."""

import math

from tpulint.ir.program import Op

_PIECES = {"f32": 3, "c64": 3, "f16": 2}
"""The bf16 numbers that it takes to hold one value exactly."""
_PIECES_KEPT = {"HIGH": 2, "BF16_BF16_F32_X3": 2, "HIGHEST": 3, "BF16_BF16_F32_X6": 3}
_INTEGER_PASSES = {"i16": 3, "u16": 3, "i32": 10, "u32": 10}
_F64_PASSES = 58
_REAL_PRODUCTS = 3
"""A complex product takes three real ones, by Gauss's trick."""
_VECTOR_FACTORS = {"c64": 3.2, "i64": 4.3, "u64": 4.3, "f64": 22.0, "c128": 128.0}


def mxu_passes(op: Op) -> float:
    """A matmul's or a convolution's MXU time, over that of its padded FLOPs at the chip's rate for its dtype."""
    dtypes = {operand.dtype for operand in op.inputs[:2]}
    products = _REAL_PRODUCTS if dtypes & {"c64", "c128"} else 1
    if dtypes & {"f64", "c128"}:
        return products * _F64_PASSES
    if dtypes <= _INTEGER_PASSES.keys():
        return max(_INTEGER_PASSES.get(dtype, 1) for dtype in _source_dtypes(op))
    return products * precision_passes(op)


def highest_passes(dtype: str) -> int:
    """Of a matmul that keeps all of this dtype's precision, as those inside an FFT or a factorisation do."""
    real = _F64_PASSES if dtype in ("f64", "c128") else math.comb(_PIECES.get(dtype, 1) + 1, 2)
    return real * (_REAL_PRODUCTS if dtype in ("c64", "c128") else 1)


def precision_passes(op: Op) -> int:
    """The part of `mxu_passes` that the op's `precision` asks for. Each pass multiplies one piece of each operand."""
    if "precision" not in op.params:
        return 1
    left, right = (
        min(_PIECES.get(dtype, 1), _PIECES_KEPT.get(precision, 1))
        for dtype, precision in zip(_source_dtypes(op), op.params["precision"])
    )
    # The products of two small pieces are too small to keep.
    return sum(first + second < max(left, right) for first in range(left) for second in range(right))


def _source_dtypes(op: Op) -> tuple[str, ...]:
    return op.params.get("source_dtypes") or tuple(operand.dtype for operand in op.inputs[:2])


def vector_factor(dtype: str) -> float:
    """The time of elementwise arithmetic in this dtype, over that in f32, for as many elements."""
    return _VECTOR_FACTORS.get(dtype, 1.0)
