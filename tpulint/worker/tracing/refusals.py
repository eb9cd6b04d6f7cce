"""Asks JAX's own TPU lowering, which needs no TPU and no libtpu, whether it takes an equation."""

import re
import warnings
from typing import Any

import jax
from jax.extend.core import Primitive

from tpulint.worker.compat.names import jaxprs_in_params

_ORDINARY = frozenset(value.name for value in vars(jax.lax).values() if isinstance(value, Primitive))
_NEVER_ASKED = re.compile(r"random_|pallas_call|debug_|.*callback")
"""Lowering a callback asks for a live TPU, so it fails here though it works there."""
_SLOW_TO_LOWER = ("svd", "eigh")
"""They take seconds, and only a chosen algorithm is refused."""
_RECOGNISED = re.compile(
    r"not found for platform tpu|(not implemented|not supported|unsupported|only .* supported) on TPU", re.I
)
_answers: dict[object, str | None] = {}


def lowering_refusal(equation: Any) -> str | None:
    """JAX's error message, if the TPU lowering fails in a way that is known to hold on a real TPU."""
    if not _is_unusual(equation):
        return None
    shapes = tuple(jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in equation.invars)
    key = equation.primitive, shapes, repr(equation.params)
    if key not in _answers:
        _answers[key] = _lower(equation, shapes)
    return _answers[key]


def _is_unusual(equation: Any) -> bool:
    name, params = equation.primitive.name, equation.params
    if name in _ORDINARY or _NEVER_ASKED.match(name) or equation.effects or any(True for _ in jaxprs_in_params(params)):
        return False
    if name in _SLOW_TO_LOWER and getattr(params.get("algorithm"), "name", "DEFAULT") == "DEFAULT":
        return False
    return all(hasattr(var.aval, "dtype") for var in equation.invars)


def _lower(equation: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> str | None:
    def alone(*operands: Any) -> Any:
        return equation.primitive.bind(*operands, **equation.params)

    try:
        with warnings.catch_warnings(action="ignore"):
            # `tpulint run` puts off a lowering until its result is read.
            jax.jit(alone).trace(*shapes).lower(lowering_platforms=("tpu",)).compiler_ir()
    except Exception as error:
        # Out of its context, an equation can fail for many reasons that say nothing about a TPU.
        return next((line.strip() for line in str(error).splitlines() if _RECOGNISED.search(line)), None)
    return None
