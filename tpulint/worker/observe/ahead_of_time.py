"""Sees the calls of `jit(f).lower(...).compile()`, and really compiles only if the script asks about the result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tpulint.worker.observe.callers import find_callers
from tpulint.worker.observe.dispatch import Dispatch, intercept_lowering, is_tracing


class _Deferred:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._real = functools.cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)


def defer_compiles(answer: Callable[[Dispatch], Sequence[Any]]) -> None:
    def lower(real: Callable[[], Any], dispatch_of: Callable[..., Dispatch], results: Any) -> Any:
        class Lowered(_Deferred):
            def compile(self, *args: Any, **kwargs: Any) -> Any:
                return Compiled(lambda: self._real().compile(*args, **kwargs))

        class Compiled(_Deferred):
            def __call__(self, *args: Any, **kwargs: Any) -> Any:
                leaves = jax.tree.leaves((args, kwargs))
                dispatch = dispatch_of(leaves, lambda: jax.tree.leaves(self._real()(*args, **kwargs)))
                shapes = [getattr(leaf, "shape", ()) for leaf in dispatch.leaves]
                if is_tracing() or shapes != [aval.shape for aval in dispatch.closed.in_avals]:
                    # Only the real one can raise the real error.
                    return self._real()(*args, **kwargs)
                return jax.tree.unflatten(results, answer(dispatch))

        # A library that lowers for its own ends needs the real classes.
        return Lowered(real) if set(find_callers().functions) <= {"jit_lower", "lower"} else real()

    intercept_lowering(lower)
