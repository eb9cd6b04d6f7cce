"""Recognises Keras's `fit`, `evaluate` and `predict` on the stack, to tell their steps from their bookkeeping.

`frames` are those between the user's innermost line and a hook, outermost first.
"""

from collections.abc import Sequence
from types import FrameType
from typing import Any

import jax

from tpulint.ir.program import Frame
from tpulint.protocol.observations import KERAS_CALLBACK
from tpulint.worker.compat import keras as compat
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.keras_state import name_of


def _loop(frames: Sequence[FrameType]) -> FrameType | None:
    """The innermost, since `fit` calls `evaluate`."""
    return next((frame for frame in reversed(frames) if compat.is_loop(frame.f_code)), None)


def is_step(dispatch: Dispatch, frames: Sequence[FrameType]) -> bool:
    return compat.is_step(*dispatch.source[:2]) and _loop(frames) is not None


def model_of(frames: Sequence[FrameType]) -> Any:
    loop = _loop(frames)
    return loop.f_locals["self"] if loop else None


def name_and_definition(dispatch: Dispatch, frames: Sequence[FrameType]) -> tuple[str, Frame | None] | None:
    """Such as `mlp.fit`, with the user's own `train_step` if there is one."""
    loop = _loop(frames)
    if not loop or not is_step(dispatch, frames):
        return None
    model, method = loop.f_locals["self"], loop.f_code.co_name
    title = type(model).__name__ if compat.has_automatic_name(model) else model.name
    step = (
        "train_step" if method in ("fit", "train_on_batch") else "predict_step" if "predict" in method else "test_step"
    )
    several = f" ({model.steps_per_execution} steps)" if dispatch.source[0] == compat.SEVERAL_STEPS else ""
    return f"{title}.{method}{several}", definition_of(getattr(type(model), step))


def with_names(dispatch: Dispatch, frames: Sequence[FrameType]) -> Dispatch:
    """Keras passes its step bare lists, where `state[0][3]` says nothing of a weight."""
    loop = _loop(frames)
    if not loop or not is_step(dispatch, frames) or len(dispatch.args) != 2 or type(dispatch.args[0]) is not tuple:
        return dispatch
    model, (state, data) = loop.f_locals["self"], dispatch.args
    groups = [("params", model.trainable_variables), ("state", model.non_trainable_variables)]
    if len(state) == 4:
        groups.append(("opt_state", model.optimizer.variables))
    if len(state) > 2:
        groups.append(("metrics", model.metrics_variables))
    names = [f"{group}.{name_of(variable)}" for group, variables in groups for variable in variables]
    for name, part in zip(("x", "y", "sample_weight"), data if isinstance(data, tuple | list) else [data]):
        names += [name + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(part)]
    return dispatch._replace(names=names) if len(names) == len(dispatch.leaves) else dispatch


def is_bookkeeping(frames: Sequence[FrameType]) -> bool:
    """Whether an op outside jit is one with which Keras resets its metrics or cuts its batches."""
    return _loop(frames) is not None and not runs_eagerly(frames)


def runs_eagerly(frames: Sequence[FrameType]) -> bool:
    """Whether this is in a loop whose step Keras does not jit."""
    model = model_of(frames)
    return model is not None and bool(model.run_eagerly or not model.jit_compile)


def read_by(frames: Sequence[FrameType]) -> tuple[str, Frame | None] | None:
    """For a read that Keras's loop makes: what the user wrote that asks for it, or "" if nothing does."""
    loop = _loop(frames)
    if not loop:
        return None
    if loop.f_code.co_name.endswith("_on_batch"):
        return f"Keras's {loop.f_code.co_name}", None
    at_batch_end = next((frame for frame in frames if frame.f_code.co_name in compat.BATCH_ENDS), None)
    callback: Any = at_batch_end and compat.blocking_callback(at_batch_end)
    return (f"{KERAS_CALLBACK} {type(callback).__name__}", definition_of(callback)) if callback else ("", None)
