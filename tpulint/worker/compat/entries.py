"""Hooks the calls that take a batch, before jax has looked at their arguments."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax._src import pjit
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxlib import _jax

from tpulint.worker.compat.patches import Wrapper, wrap


def intercept_jit_arguments(wrapper: Wrapper) -> None:
    """For every function that is jitted from now on. Native code passes what it cannot type to `cache_miss`."""

    def factory(real: Callable[..., Any]) -> Callable[..., Any]:
        def jitted(name: str, function: Any, cache_miss: Any, *rest: Any, **more: Any) -> Any:
            call = wrapper(lambda *args, **kwargs: cache_miss(*args, **kwargs)[0])
            # After the results come the data of a fast path, which a run never takes.
            return real(name, function, lambda *args, **kwargs: (call(*args, **kwargs), None, False), *rest, **more)

        return jitted

    wrap(_jax, "pjit", factory)
    wrap(jax.stages.Compiled, "__call__", wrapper)


def intercept_lowering_arguments(wrapper: Wrapper) -> None:
    wrap(pjit, "jit_trace", wrapper)


def intercept_pmap_arguments(wrapper: Wrapper) -> None:
    def mapping(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def pmap(*args: Any, **kwargs: Any) -> Any:
            mapped = real(*args, **kwargs)
            wrapped = wrapper(mapped)
            wrapped.lower = wrapper(mapped.lower)
            return wrapped

        return pmap

    wrap(jax, "pmap", mapping)


def without_closure(closed: Any) -> Callable[[Any, Any], Any]:
    """A jaxpr as a function of its constants and its arguments, each a flat list."""
    return lambda constants, arguments: jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, constants))(*arguments)
