"""Reads the range of a concrete array's values, for the rules on numerics."""

from typing import Any

import jax
import numpy as np

from tpulint.ir.program import Contents
from tpulint.worker.compat.arrays import attributes_of

_MOST_ELEMENTS = 2**18
_LARGEST_WHOLE = 2**53


def scalar_contents(value: Any, dtype: Any) -> Contents | None:
    return Contents(number := float(value), number) if _is_real(dtype) else None


def array_contents(value: Any) -> Contents | None:
    """None for an array of one repeated value, which may only stand for a shape, and for what a run has faked."""
    is_concrete = isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer)
    is_concrete |= hasattr(value, "val") and isinstance(value.val, np.ndarray)
    if not is_concrete or attributes_of(value) or not _is_real(value.dtype) or not 1 < value.size <= _MOST_ELEMENTS:
        return None
    if isinstance(value, jax.Array) and (value.is_deleted() or len(value.sharding.device_set) > 1):
        return None
    numbers = np.ascontiguousarray(value).astype(np.float64).ravel()
    low, high = float(numbers.min()), float(numbers.max())
    if not low < high:
        return None
    is_whole = max(-low, high) < _LARGEST_WHOLE and bool((numbers == np.rint(numbers)).all())
    return Contents(low, high, float(np.gcd.reduce((numbers - low).astype(np.int64))) if is_whole else 0)


def _is_real(dtype: Any) -> bool:
    return any(jax.numpy.issubdtype(dtype, kind) for kind in (np.floating, np.integer, np.bool_))
