"""Works out a kernel's integer arithmetic for all the steps of its grid at once.

A value is a NumPy array that broadcasts over the grid and the loops around it, or None if the data decides it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

Value = np.ndarray[Any, Any] | None
MOST_POINTS = 2**22


def _divide(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1))


def _select(which: Any, *cases: Any) -> Any:
    return functools.reduce(lambda rest, case: np.where(which == case[0], case[1], rest), enumerate(cases), cases[0])


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "and": np.bitwise_and,
    "clamp": lambda low, value, high: np.clip(value, low, high),
    "convert_element_type": np.asarray,
    "div": _divide,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "multiple_of": np.asarray,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rem": lambda a, b: a - b * _divide(a, b),
    "select_n": _select,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "sign": np.sign,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}


def _is_integer(aval: Any) -> bool:
    return getattr(aval, "shape", None) == () and getattr(getattr(aval, "dtype", None), "kind", "?") in "biu"


def literal_value(literal: Any) -> Value:
    return np.asarray(literal.val) if _is_integer(literal.aval) else None


def evaluate(equation: Any, operands: Sequence[Value]) -> Value:
    operation, known = _OPERATIONS.get(equation.primitive.name), [each for each in operands if each is not None]
    if not operation or len(known) < len(operands) or not _is_integer(equation.outvars[0].aval):
        return None
    if points(*known) > MOST_POINTS:
        return None
    return np.asarray(operation(*known)).astype(bool if equation.outvars[0].aval.dtype == bool else np.int64)


def looked_up(table: Any, indices: Sequence[Value]) -> Value:
    known = [index for index in indices if index is not None]
    if len(known) != table.ndim or points(*known) > MOST_POINTS:
        return None
    # A step that a branch skips may index out of bounds.
    return np.asarray(table[tuple(np.clip(index, 0, size - 1) for index, size in zip(known, table.shape))], np.int64)


def points(*values: Any) -> int:
    return math.prod(np.broadcast_shapes(*map(np.shape, values)))


def grid_indices(grid: Sequence[int]) -> list[Value]:
    return [
        np.arange(size).reshape(-1, *[1] * (len(grid) - axis - 1)) if size <= MOST_POINTS else None
        for axis, size in enumerate(grid)
    ]


def counts_up(body: Any, before: Any, after: Any) -> bool:
    """Whether a loop's body adds one to this value that it carries."""
    return any(
        equation.primitive.name == "add"
        and equation.outvars[0] is after
        and equation.invars[0] is before
        and isinstance(equation.invars[1], Literal)
        and literal_value(equation.invars[1]) == 1
        for equation in body.eqns
    )


def changes(indices: Sequence[Any], grid: Sequence[int]) -> int:
    """How many runs of steps, in the grid's order, have the same indices."""
    changed = np.zeros(max(math.prod(grid) - 1, 0), bool)
    for index in (each for each in indices if each.size > 1):
        steps = np.broadcast_to(index, grid).ravel()
        changed |= steps[1:] != steps[:-1]
    return 1 + int(changed.sum())
