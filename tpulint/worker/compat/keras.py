"""The private names of Keras 3, and the patches of it. Nothing here imports Keras."""

import functools
import os
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from tpulint.worker.compat.patches import Wrapper, wrap

Through = Callable[..., Any]
"""Calls its first argument with the others."""
LOOPS = frozenset({"fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"})
STEPS = ("train_step", "test_step", "predict_step")
SEVERAL_STEPS = "multi_step_scan"
"""What Keras jits for `steps_per_execution`."""
BATCH_ENDS = ("on_train_batch_end", "on_test_batch_end", "on_predict_batch_end")
_TRAINER_FILE = os.path.join("keras", "src", "backend", "jax", "trainer.py")


def _part(name: str) -> Any:
    return sys.modules[f"keras.src.{name}"]


def intercept_new_operations(made: Callable[[Any], None]) -> None:
    """`made` is told of each new layer or symbolic op."""
    operation = _part("ops.operation").Operation
    new = operation.__new__

    # Not `__init__`, which a subclass of the user's calls from its own line.
    def new_and_tell(cls: type, *args: Any, **kwargs: Any) -> Any:
        instance = new(cls, *args, **kwargs)
        made(instance)
        return instance

    operation.__new__ = staticmethod(new_and_tell)


def call_patches(through: Callable[[Any], Through | None]) -> list[tuple[Any, str, Wrapper]]:
    """With these, each layer or op is called by way of what `through` gives for it."""
    operation, layer = _part("ops.operation").Operation, _part("layers.layer").Layer

    def routed(call: Any, is_for_layers: bool) -> Any:
        @functools.wraps(call)
        def route(self: Any, *args: Any, **kwargs: Any) -> Any:
            way = through(self) if isinstance(self, layer) == is_for_layers else None
            return way(call, self, *args, **kwargs) if way else call(self, *args, **kwargs)

        return route

    return [
        (operation, "__call__", functools.partial(routed, is_for_layers=False)),
        (layer, "__call__", functools.partial(routed, is_for_layers=True)),
        # Keras would rewrite an error and cut its stack, from which the construct at fault is told.
        (_part("utils.traceback_utils"), "is_traceback_filtering_enabled", lambda _: lambda: False),
    ]


def intercept_initializers(value_for: Callable[[Any], Any]) -> None:
    """A variable starts as what `value_for` gives for it, or else as its initializer says."""

    def replaced(initialize: Any) -> Any:
        def initialize_cheaply(self: Any, initializer: Any) -> None:
            value = value_for(self)
            if value is None:
                initialize(self, initializer)
            else:
                self._initialize(value)

        return initialize_cheaply

    wrap(sys.modules["keras"].Variable, "_initialize_with_initializer", replaced)


def make_variables_at_once(scope: Callable[[], Any]) -> None:
    """Each in this scope. Keras would put off those made in a trace, and run their initializers as part of it."""
    state = _part("backend.common.global_state")

    def replaced(init: Any) -> Any:
        @functools.wraps(init)
        def init_outside(self: Any, *args: Any, **kwargs: Any) -> None:
            stateless = state.get_global_attribute("stateless_scope")
            state.set_global_attribute("stateless_scope", None)
            try:
                with scope():
                    init(self, *args, **kwargs)
            finally:
                state.set_global_attribute("stateless_scope", stateless)

        return init_outside

    wrap(_part("backend.common.variables").Variable, "__init__", replaced)


def allow_unseeded_draws() -> None:
    """Keras refuses them in any trace, but set-up code does not know that it is in one."""
    seeds, stateless = _part("random.seed_generator"), _part("backend.common.stateless_scope")
    wrap(
        seeds,
        "global_seed_generator",
        lambda real: lambda: real() if stateless.in_stateless_scope() else seeds.SeedGenerator(),
    )


def intercept_downloads(download: Wrapper, get_file: Wrapper) -> None:
    """The data sets keep the real `get_file`, which they imported by name."""
    files = _part("utils.file_utils")
    wrap(files, "urlretrieve", download)
    wrap(files, "get_file", get_file)
    sys.modules["keras"].utils.get_file = files.get_file


def held_value(variable: Any) -> Any:
    """None if it has none yet. `value` would then run the initializer."""
    return variable._value


def layers_in(layer: Any) -> list[Any]:
    """It and all below it."""
    return list(layer._flatten_layers())


def declared_inputs(model: Any) -> Any:
    """The `keras.Input`s of a functional or Sequential model, in the structure that it is called with, or None."""
    model = getattr(model, "_functional", None) or model
    return getattr(model, "_inputs_struct", None)


def defines_call(kind: type) -> bool:
    """A model that only has a `train_step`, as a GAN does, cannot be called."""
    bases = _part("models.model").Model, _part("layers.layer").Layer
    return all(kind.call is not base.call for base in bases)  # type: ignore[attr-defined]


def has_automatic_name(model: Any) -> bool:
    stem = _part("utils.naming").to_snake_case(type(model).__name__)
    return bool(re.fullmatch(rf"{re.escape(stem)}(_\d+)?", model.name))


def is_step(name: str, path: str) -> bool:
    """For a function that a loop jits. With NNX enabled, Keras puts its steps in lambdas."""
    return name in (*STEPS, SEVERAL_STEPS) or (name == "<lambda>" and path.endswith(_TRAINER_FILE))


def is_loop(code: CodeType) -> bool:
    return code.co_name in LOOPS and code.co_filename.endswith(_TRAINER_FILE)


def blocking_callback(batch_end: FrameType) -> Any:
    """The callback for whose sake this method of a `CallbackList` reads the logs before the next batch, or None."""
    callbacks, method = batch_end.f_locals["self"], batch_end.f_code.co_name
    is_default = _part("utils.python_utils").is_default
    methods = (method, "on_batch_end") if "train" in method else (method,)
    for callback in callbacks.callbacks:
        is_safe = getattr(callback, "async_safe", False) or type(callback).__name__ == "ProgbarLogger"
        if not is_safe and not all(is_default(getattr(callback, name)) for name in methods):
            return callback
    return None
