"""Adds the backward pass to a traced call."""

import re
from typing import Any

import jax
import jax.numpy as jnp

from tpulint.worker.runtime.equations import all_equations
from tpulint.worker.tracing.frameworks import Call, Pure, is_array, positional_names, without_partials

_WEIGHT_NAME = re.compile(
    r"(^|_)(params?|parameters|weights?|variables|kernels?|theta|bias|model|[wb]\d*|ws)($|_)", re.I
)


def is_weight_name(name: str) -> bool:
    """For the name of an array among the arguments, such as `state.params['w']`."""
    return any(map(_WEIGHT_NAME.search, re.findall(r"\w+", name)))


def with_gradients(
    closed: Any, pure: Pure, result_count: int, callee: Any, call: Call, axis_env: list[tuple[str, int]]
) -> tuple[Any, int, tuple[str, ...]]:
    """Differentiates the sum of the floating-point results with respect to the weights.

    Gives the jaxpr, how many gradients it added to the results, and what it assumed.
    """
    if any("transpose(" in str(equation.source_info.name_stack) for equation in all_equations(closed.jaxpr)):
        return closed, 0, ("the call already computes gradients, so --train adds none",)
    if not any(_is_float(aval) for aval in closed.out_avals[:result_count]):
        return closed, 0, ("the call has no floating-point result, so --train adds no gradients",)
    arrays = [*closed.consts, *pure.arrays]
    is_weight = [isinstance(value, jax.core.Tracer) and _is_float(value) for value in closed.consts] + pure.weights
    assumed: tuple[str, ...] = ()
    # A Keras model with no trainable weights is frozen on purpose.
    if not any(is_weight) and not pure.is_keras:
        names, chosen = _weight_arguments(callee, call)
        is_weight = [False] * len(closed.consts) + chosen
        assumed = (f"--train takes {', '.join(names)} as the weights",) if names else ()
    slots = [slot for slot, weight in enumerate(is_weight) if weight and _is_float(arrays[slot])]
    if not slots:
        return closed, 0, ("the call has no floating-point weights, so --train adds no gradients",)

    def step(*inputs: Any) -> Any:
        def loss(weights: list[Any]) -> Any:
            values = [*closed.consts, *inputs]
            for slot, weight in zip(slots, weights):
                values[slot] = weight
            split = len(closed.consts)
            outputs = jax.core.eval_jaxpr(closed.jaxpr, values[:split], *values[split:])
            return sum(jnp.sum(out) for out in outputs[:result_count] if _is_float(out)), outputs[result_count:]

        values = [*closed.consts, *inputs]
        return jax.value_and_grad(loss, has_aux=True)([values[slot] for slot in slots])

    return jax.make_jaxpr(step, axis_env=axis_env)(*pure.arrays), len(slots), assumed


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _weight_arguments(callee: Any, call: Call) -> tuple[list[str], list[bool]]:
    """A plain function's weights: the arguments named like weights, else the first tree of arrays, else the first."""
    callee, args, kwargs = without_partials(callee, call.args, call.kwargs)
    names = positional_names(callee)
    names += [f"argument {index + 1}" for index in range(len(names), len(args))]
    arguments = dict(zip(names, args)) | dict(sorted(kwargs.items()))
    held = {name: [leaf for leaf in jax.tree.leaves(value) if is_array(leaf)] for name, value in arguments.items()}
    floats = [name for name in held if any(map(_is_float, held[name]))]
    trees = [name for name in floats if not is_array(arguments[name])]
    chosen = [name for name in floats if _WEIGHT_NAME.search(name)] or trees[:1] or floats[:1]
    return chosen, [name in chosen for name in held for _ in held[name]]
