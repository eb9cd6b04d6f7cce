"""Lets a file's Keras models be built with no memory and no data, and without being trained."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from tpulint.worker.compat.keras import LOOPS, allow_unseeded_draws, intercept_initializers, make_variables_at_once
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.keras_import import keras_package, on_keras_import
from tpulint.worker.runtime.keras_offline import work_offline
from tpulint.worker.runtime.keras_places import watch_layers

_CHANGE_NO_SHAPE = ("load_weights", "set_weights", "save", "save_weights", "summary")


def build_keras_abstractly(abstract: AbstractScope) -> None:
    def abstract_weights(keras: Any) -> None:
        intercept_initializers(lambda variable: abstract.array(tuple(variable.shape), variable.dtype))
        make_variables_at_once(abstract.entered)
        allow_unseeded_draws()

    on_keras_import(watch_layers, abstract_weights, lambda keras: work_offline(keras, lambda _: None), _skip_jobs)


def _skip_jobs(keras: Any) -> None:
    """A function that builds a model often goes on to load, draw or train it."""

    def nothing(*args: Any, **kwargs: Any) -> None:
        pass

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise LookupError("it needs a Keras model's results, which only `tpulint run` gives")

    def adapt(layer: Any, data: Any, *args: Any, **kwargs: Any) -> None:
        if not layer.built and hasattr(data, "shape"):
            layer.build(tuple(data.shape))

    for name in _CHANGE_NO_SHAPE:
        setattr(keras.Model, name, nothing)
    for name in LOOPS:
        setattr(keras.Model, name, refuse)
    keras.Model.fit = lambda *args, **kwargs: keras.callbacks.History()
    keras.layers.Normalization.adapt = adapt
    keras.utils.plot_model = nothing


def current_policy() -> Any:
    """The dtype policy that new layers take. None without Keras."""
    keras = keras_package()
    return keras.config.dtype_policy() if keras else None


def policy_kept() -> contextlib.AbstractContextManager[None]:
    """For code whose policy is not that of the models that are traced after it."""
    return policy_set_to(current_policy())


@contextlib.contextmanager
def policy_set_to(policy: Any) -> Iterator[None]:
    """With None, it does nothing."""
    if policy is None:
        yield
        return
    before = current_policy()
    keras_package().config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras_package().config.set_dtype_policy(before)
