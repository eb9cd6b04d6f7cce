"""Keeps weights that are made with NumPy from filling the memory."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.frames import is_user_file

_BUDGET, _SMALL = 2**24, 2**18
"""In elements. Arrays stay real while they can, since only a real one can go into other NumPy functions."""
# By function: where its shape is among the positional arguments. None if they are the shape.
_RANDOM = {"rand": None, "randn": None, "random": 0, "standard_normal": 0, "normal": 2, "uniform": 2}


def limit_host_arrays(abstract: AbstractScope) -> None:
    made = 0

    def limited(make: Callable[..., Any], shape_at: int | None) -> Callable[..., Any]:
        @functools.wraps(make)
        def make_or_trace(*args: Any, **kwargs: Any) -> Any:
            nonlocal made
            given = args[isinstance(next(iter(args), None), np.random.Generator | np.random.RandomState) :]
            placed = given if shape_at is None else next(iter(given[shape_at:]), None)
            shape = kwargs.get("size", kwargs.get("shape", placed))
            shape = tuple(map(int, np.ravel(shape))) if shape is not None else ()
            if math.prod(shape) > _SMALL and is_user_file(sys._getframe(1).f_code.co_filename):
                made += math.prod(shape)
                if made > _BUDGET:
                    dtype = kwargs.get("dtype") or (given[1] if shape_at == 0 and given[1:] else float)
                    return abstract.array(shape, jax.dtypes.canonicalize_dtype(dtype))
            return make(*args, **kwargs)

        return make_or_trace

    def with_limits(base: type) -> Any:
        methods = {name: limited(getattr(base, name), at) for name, at in _RANDOM.items() if hasattr(base, name)}
        return type(base.__name__, (base,), methods)

    generator, state = with_limits(np.random.Generator), with_limits(np.random.RandomState)
    default_rng = np.random.default_rng
    replacements = {name: limited(getattr(np.random, name), at) for name, at in _RANDOM.items()}
    replacements["default_rng"] = lambda seed=None: generator(default_rng(seed).bit_generator)
    vars(np.random).update(replacements, RandomState=_standing_for(np.random.RandomState, state))
    vars(np).update(ones=limited(np.ones, 0))


def _standing_for(base: type, subclass: type) -> type:
    """Libraries test `isinstance(x, np.random.RandomState)` on states that were made before the swap."""
    metaclass = type("Lenient", (type,), {"__instancecheck__": lambda _, value: isinstance(value, base)})
    result: type = metaclass(base.__name__, (subclass,), {})
    return result
