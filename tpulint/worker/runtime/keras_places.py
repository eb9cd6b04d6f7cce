"""Remembers the lines that made each Keras layer.

A Keras model is put together first and run later, by Keras, so no line of the user's is on the stack of a layer's ops.
Each layer is therefore called through a frame that stands for the lines that made it.
"""

import ast
import contextlib
import functools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from tpulint.ir.program import Frame, Program
from tpulint.ir.traversal import every_op
from tpulint.worker.compat.keras import Through, call_patches, intercept_new_operations
from tpulint.worker.compat.patches import wrap, wrapped
from tpulint.worker.runtime.frames import frames_from, name_standing_for

_places: weakref.WeakKeyDictionary[Any, tuple[Frame, ...]] = weakref.WeakKeyDictionary()


@functools.cache
def _through(frames: tuple[Frame, ...]) -> Through | None:
    """It is compiled at the innermost of them, so that jax's errors and the TPU compiler's output name that too."""
    if not frames:
        return None
    at, tree = frames[0], ast.parse("lambda function, /, *args, **kwargs: function(*args, **kwargs)", mode="eval")
    span = {"lineno": at.line, "col_offset": at.column or 0, "end_lineno": at.end_line, "end_col_offset": at.end_column}
    for node in ast.walk(tree):
        vars(node).update(span if hasattr(node, "lineno") else {})
    function: Through = eval(compile(tree, at.path, "eval"), {})
    function.__code__ = function.__code__.replace(co_name=name_standing_for(frames))
    return function


def place_of(layer: Any) -> tuple[Frame, ...]:
    """Empty for one that was made before tpulint watched."""
    return _places.get(layer, ())


def runs_layers(program: Program) -> bool:
    """Whether one of its ops is that of one of Keras's own layers."""
    lines = {frames[0] for frames in list(_places.values()) if frames}
    return bool(lines) and any(op.frames[0] in lines for op in every_op(program.body) if op.frames)


def watch_layers(keras: Any) -> None:
    def made(operation: Any) -> None:
        _places[operation] = frames_from(sys._getframe())

    intercept_new_operations(made)
    for patch in call_patches(lambda operation: _through(place_of(operation))):
        wrap(*patch)


def placed(places: Mapping[Any, tuple[Frame, ...]]) -> contextlib.AbstractContextManager[None]:
    """For the user's own process, in which Keras is left as it was."""
    return wrapped(*call_patches(lambda operation: _through(places.get(operation, ()))))
