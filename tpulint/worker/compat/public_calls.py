"""Patches of the public functions that a run's stand-ins must get through."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any

import jax

from tpulint.worker.compat.patches import Wrapper, wrap


def wrap_jax_numpy(wrapper: Wrapper, but: Collection[str]) -> None:
    """Not its ufuncs, which have methods."""
    for name, function in list(vars(jax.numpy).items()):
        is_function = inspect.isfunction(function) or type(function) is type(jax.numpy.tanh)
        if is_function and not name.startswith("_") and name not in but:
            wrap(jax.numpy, name, wrapper)


def wrap_batch_takers(from_callback: Wrapper, eval_shape: Wrapper, scan: Wrapper) -> None:
    wrap(jax, "make_array_from_callback", from_callback)
    wrap(jax, "eval_shape", eval_shape)
    wrap(jax.lax, "scan", scan)


def wrap_gradients(wrapper: Wrapper) -> None:
    for name in ("grad", "value_and_grad"):
        wrap(jax, name, wrapper)


def wrap_attention(wrapper: Wrapper) -> None:
    wrap(jax.nn, "dot_product_attention", wrapper)


def answer_missing_names(module_name: str, answer: Callable[[AttributeError], Any]) -> None:
    """`answer` is given the error for a name that the module lacks. It returns a value, or raises."""
    module = sys.modules[module_name]
    real = vars(module).get("__getattr__") or functools.partial(object.__getattribute__, module)

    def look_up(name: str) -> Any:
        try:
            return real(name)
        except AttributeError as error:
            error.obj, error.name = module, name
            return answer(error)

    vars(module)["__getattr__"] = look_up
