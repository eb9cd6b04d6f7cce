"""Runs code so that its arrays have shapes but no memory.

The whole job sits inside one outer jax trace. Weights that are made there are tracers, and a target's own trace
takes the tracers that it meets as its arguments.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tpulint.worker.compat.arrays import place_traced_fills
from tpulint.worker.compat.names import set_current_trace, take_current_trace
from tpulint.worker.compat.patches import wrapped_array_makers
from tpulint.worker.runtime.equations import all_equations

T = TypeVar("T")
_LARGEST_CONCRETE = 2**20
NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def needs_values(error: BaseException) -> bool:
    """Whether code stopped because it was given a tracer where it needs the array's contents."""
    return isinstance(error, NEEDS_VALUES) or (isinstance(error, TypeError | IndexError) and "Tracer" in str(error))


class AbstractScope:
    """An enclosing jax trace, so that arrays created while user code loads allocate nothing."""

    def __init__(self, seed: jax.Array) -> None:
        with take_current_trace() as trace:
            self._trace = trace
        self._seed = seed
        place_traced_fills(self._is_current)

    def _is_current(self) -> bool:
        with take_current_trace() as trace:
            return trace is self._trace

    @staticmethod
    def open(work: Callable[["AbstractScope"], None]) -> None:
        jax.make_jaxpr(lambda seed: work(AbstractScope(seed)))(jax.ShapeDtypeStruct((), jnp.uint32))

    def entered(self) -> contextlib.AbstractContextManager[Any]:
        return set_current_trace(self._trace)

    def array(self, shape: tuple[int, ...], dtype: Any) -> jax.Array:
        with self.entered():
            return jnp.broadcast_to(self._seed.astype(dtype), shape)

    def key(self) -> jax.Array:
        with self.entered():
            return jax.random.key(self._seed)

    def build(self, make: Callable[[], T]) -> T:
        """Runs `make` abstractly. If it needs the value of a constant, only random and large arrays stay abstract."""
        with self.entered():
            try:
                return make()
            except Exception as error:
                if not needs_values(error):
                    raise
            with self._abstract_weights(), jax.ensure_compile_time_eval():
                return make()

    def compute(self, make: Callable[[], T]) -> T:
        """Like `build`, but small constants come out concrete, since a model may branch on them."""
        result: list[T] = []
        with self.entered():
            try:
                trial = jax.make_jaxpr(lambda: result.append(make()))()
            except Exception as error:
                if not needs_values(error):
                    raise
                return self.build(make)
        if not trial.eqns and not any(isinstance(leaf, jax.core.Tracer) for leaf in _leaves(result)):
            return result[0]
        if any(isinstance(value, jax.core.Tracer) for value in trial.consts) or _makes_weights(trial.jaxpr):
            return self.build(make)
        with concretely():
            return make()

    def _abstract_weights(self) -> contextlib.AbstractContextManager[None]:
        """Keeps keys and large arrays abstract while constants are being computed."""

        def seeded(make: Callable[..., Any]) -> Callable[..., Any]:
            return lambda seed, **options: make(self._seed, **options)

        def unless_large(make: Callable[..., Any]) -> Callable[..., Any]:
            def fill(shape: Any, *args: Any, **kwargs: Any) -> Any:
                if np.prod(shape) <= _LARGEST_CONCRETE:
                    return make(shape, *args, **kwargs)
                return self.array(tuple(np.ravel(shape).tolist()), make((), *args, **kwargs).dtype)

            return fill

        return wrapped_array_makers(keys=seeded, fills=unless_large)


def concretely() -> contextlib.AbstractContextManager[Any]:
    """Leaves every trace, so that ops are computed eagerly."""
    return jax.core.eval_context()


def _leaves(tree: Any) -> list[Any]:
    try:
        return jax.tree.leaves(tree)
    except Exception:
        # Such as a dict whose keys cannot be sorted.
        return []


def _makes_weights(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name.startswith("random_")
        or any(math.prod(getattr(var.aval, "shape", ())) > _LARGEST_CONCRETE for var in equation.outvars)
        for equation in all_equations(jaxpr)
    )
