"""How finely the 16-bit floats divide the number line."""

import math

from tpulint.ir.program import Tensor

_SIGNIFICANT_BITS = {"bf16": 8, "f16": 11}
NARROW = tuple(_SIGNIFICANT_BITS)


def is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in NARROW


def is_integer(tensor: Tensor) -> bool:
    return tensor.dtype[0] in "iu"


def exact_up_to(dtype: str) -> int:
    """The end of the run of whole numbers that it holds."""
    return 1 << _SIGNIFICANT_BITS[dtype]


def spacing(dtype: str, size: float) -> float:
    """Between its values just under this size: one unit in the last place."""
    return 2.0 ** math.ceil(math.log2(size)) / exact_up_to(dtype) if 0 < size < 2.0**128 else 0.0
