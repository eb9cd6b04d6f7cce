"""Monkeypatches of jax's public functions and configuration."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import partial_eval

Wrapper = Callable[[Any], Any]
"""Given the real function, it returns the replacement."""


def wrap(owner: Any, name: str, wrapper: Wrapper) -> None:
    setattr(owner, name, wrapper(getattr(owner, name)))


@contextlib.contextmanager
def wrapped(*patches: tuple[Any, str, Wrapper]) -> Iterator[None]:
    """`wrap` for the length of a `with` block."""
    with contextlib.ExitStack() as stack:
        for owner, name, wrapper in patches:
            stack.callback(setattr, owner, name, getattr(owner, name))
            wrap(owner, name, wrapper)
        yield


def wrapped_array_makers(keys: Wrapper, fills: Wrapper) -> contextlib.AbstractContextManager[None]:
    return wrapped(
        *((jax.random, name, keys) for name in ("key", "PRNGKey")),
        *((jax.numpy, name, fills) for name in ("zeros", "ones", "full", "empty")),
    )


def wrapped_set_mesh(wrapper: Wrapper) -> contextlib.AbstractContextManager[None]:
    return wrapped((jax, "set_mesh", wrapper))


def allow_set_mesh_in_trace() -> None:
    """jax refuses `set_mesh` inside a trace, and the user's code does not know that it is in one."""
    set_mesh = jax.set_mesh

    def set_mesh_in_trace(mesh: Any) -> Any:
        # To older versions, leaving the trace is not enough: they also ask for the outermost axis environment.
        with jax.core.eval_context(), wrapped((core, "trace_state_clean", lambda _: lambda: True)):
            return set_mesh(mesh)

    jax.set_mesh = jax.sharding.set_mesh = set_mesh_in_trace  # type: ignore[assignment, misc]


def allow_uneven_device_put(is_uneven: Callable[[Exception], object]) -> None:
    """An array that its mesh does not divide keeps its sharding, so that the call which takes it can report that."""
    device_put = jax.device_put

    @functools.wraps(device_put)
    def put(x: Any, device: Any = None, **options: Any) -> Any:
        try:
            return device_put(x, device, **options)
        except Exception as error:
            if is_uneven(error):
                with contextlib.suppress(Exception):
                    return jax.lax.with_sharding_constraint(x, device)
            raise

    jax.device_put = put


def skip_tracer_origins() -> None:
    """jax walks the whole trace to word each error about a tracer, even for a `hasattr`. No report shows that part."""
    wrap(partial_eval.DynamicJaxprTracer, "_origin_msg", lambda _: lambda tracer: "")


def freeze_options(names: Collection[str]) -> None:
    """Makes `jax.config.update` ignore these options, which are named in capitals."""
    update: Callable[[str, Any], None] = jax.config.update

    def update_unless_frozen(name: str, val: Any) -> None:
        if name.upper() not in names:
            update(name, val)

    jax.config.update = update_unless_frozen  # type: ignore[method-assign]
