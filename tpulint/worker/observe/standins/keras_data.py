"""Gives Keras's own loop real batches in the place of a missing dataset."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tpulint.worker.compat.patches import wrap
from tpulint.worker.observe.standins.graph import Symbol, here
from tpulint.worker.observe.standins.options import Dummy
from tpulint.worker.observe.standins.settling import Settler

_BATCHES = 8
_KERAS_BATCH = 32


def feed_keras(keras: Any, settler: Settler) -> None:
    def batches(model: Any, x: Any, y: Any, size: int) -> Any:
        def tried(batch: Any) -> Any:
            inputs, targets = batch
            if not isinstance(inputs, np.ndarray | dict):
                raise TypeError("an array is needed")
            with settler.rehearsing():
                model.test_on_batch(inputs, targets)
            return np.asarray(inputs) if isinstance(inputs, np.ndarray) else dict(inputs), np.asarray(targets)

        for each in (getattr(model, "inputs", None) or ()) if model.built else ():
            if (place := here()) and None not in each.shape[1:]:
                settler.dummies.append(Dummy(each.name, (1, *each.shape[1:]), each.dtype, place))
        batch = next(x) if y is None else (x[np.arange(size)], y[np.arange(size)])
        return (each for each in itertools.repeat(settler.call(tried, batch, is_final=False), _BATCHES))

    def on_real_batches(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def loop(model: Any, x: Any = None, y: Any = None, batch_size: Any = None, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(x, Symbol):
                return real(model, x, y, batch_size, *args, **kwargs)
            given = {key: value for key, value in kwargs.items() if not key.startswith(("validation_", "steps"))}
            given |= {"epochs": 1} if "epochs" in given else {}
            return real(model, batches(model, x, y, batch_size or _KERAS_BATCH), **given)

        return loop

    for name in ("fit", "evaluate"):
        wrap(keras.Model, name, on_real_batches)
