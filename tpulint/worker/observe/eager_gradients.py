"""Makes a target of a gradient that is taken outside jit, where there is otherwise no step to look at."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tpulint.ir.program import Frame
from tpulint.protocol.observations import NOT_JITTED
from tpulint.worker.compat.dispatch import is_tracing
from tpulint.worker.compat.entries import without_closure
from tpulint.worker.compat.public_calls import wrap_gradients
from tpulint.worker.observe.recorder import Recorder
from tpulint.worker.observe.standins import StandIns
from tpulint.worker.runtime.frames import frame_at, is_user_file


def watch_eager_gradients(recorder: Recorder, stand_ins: StandIns) -> None:
    shadows: dict[Frame, Callable[[], Any] | None] = {}

    def differentiating(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def transform(fun: Any, *options: Any, **named: Any) -> Any:
            gradient = real(fun, *options, **named)
            if is_tracing():
                return gradient

            @functools.wraps(gradient)
            def call(*args: Any, **kwargs: Any) -> Any:
                frame = sys._getframe(1)
                if is_tracing() or not is_user_file(frame.f_code.co_filename):
                    return gradient(*args, **kwargs)
                eager = functools.partial(run, frame_at(frame), frame.f_code.co_name, gradient)
                return stand_ins.hooks.settling(eager, closing_over=fun)(*args, **kwargs)

            return call

        return transform

    def run(place: Frame, caller: str, gradient: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before = recorder.steps
        result = gradient(*args, **kwargs)
        if stand_ins.settler.state.is_rehearsal:
            return result
        if place not in shadows:
            # The gradient of a jitted function is already seen, as its two passes.
            shadows[place] = _shadow(caller, gradient, args, kwargs) if recorder.steps == before else None
        if shadow := shadows[place]:
            shadow()
        return result

    wrap_gradients(differentiating)


def _shadow(caller: str, gradient: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[], Any] | None:
    """A jitted call that does the same, or None if the function needs its arguments' values."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    arrays = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)}

    def on_arrays(given: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(tree, [given.get(n, leaf) for n, leaf in enumerate(leaves)])
        return gradient(*args, **kwargs)

    with contextlib.suppress(Exception):
        closed = jax.make_jaxpr(on_arrays)(arrays)

        def step(params: Any, batch: Any) -> Any:
            return without_closure(closed)(batch, params)

        step.__name__ = f"{caller.strip('<>')}{NOT_JITTED}"
        return functools.partial(jax.jit(step), list(arrays.values()), list(closed.consts))
    return None
