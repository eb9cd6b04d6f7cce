"""Prepares Keras for a script that is run with zeros."""

import functools
import os
from typing import Any

import jax

from tpulint.protocol.observations import Script
from tpulint.worker.compat.keras import intercept_initializers
from tpulint.worker.compat.patches import wrap
from tpulint.worker.observe.placeholders import Mark, zeros
from tpulint.worker.runtime.keras_import import on_keras_import
from tpulint.worker.runtime.keras_offline import Note, work_offline
from tpulint.worker.runtime.keras_places import watch_layers


def prepare_keras(script: Script, note: Note) -> None:
    patches = [watch_layers]
    if not script.execute:
        patches += [lambda keras: intercept_initializers(_placeholder), functools.partial(_do_without_files, note=note)]
    if not script.allow_network:
        patches.append(functools.partial(work_offline, note=note))
    on_keras_import(*patches)


def _placeholder(variable: Any) -> Any:
    """Each initializer would compile for each shape. Counters, seeds and scalars keep their values."""
    if not variable.shape or not jax.numpy.issubdtype(variable.dtype, jax.numpy.floating):
        return None
    return zeros(jax.core.ShapedArray(tuple(variable.shape), variable.dtype), None, Mark(faked=True))


def _do_without_files(keras: Any, note: Note) -> None:
    def if_present(load: Any) -> Any:
        @functools.wraps(load)
        def load_weights(self: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
            if os.path.exists(filepath):
                return load(self, filepath, *args, **kwargs)
            return note(f"the weights {filepath}")

        return load_weights

    wrap(keras.Model, "load_weights", if_present)
    # It needs Graphviz, and the picture would be thrown away.
    keras.utils.plot_model = lambda *args, **kwargs: None
