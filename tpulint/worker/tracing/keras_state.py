"""Takes a Keras model apart into its variables and a call that leaves them alone."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from tpulint.ir.program import Frame
from tpulint.worker.compat.keras import held_value, layers_in
from tpulint.worker.runtime.frames import made_at
from tpulint.worker.runtime.keras_import import keras_package
from tpulint.worker.runtime.keras_places import place_of


def is_built(layers: Sequence[Any]) -> bool:
    return all(part.built for layer in layers for part in layers_in(layer))


def is_variable(value: Any) -> bool:
    return isinstance(value, getattr(keras_package(), "Variable", ()))


def array_of(variable: Any) -> Any:
    value = held_value(variable)
    return jax.ShapeDtypeStruct(tuple(variable.shape), variable.dtype) if value is None else value


def name_of(variable: Any) -> str:
    return str(variable.path).replace("/", ".")


def variables_of(layers: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The trainable ones and the others, each once."""
    found = {id(variable): variable for layer in layers for variable in layer.variables}
    trainable = {id(variable) for layer in layers for variable in layer.trainable_variables}
    return [found[key] for key in found if key in trainable], [found[key] for key in found if key not in trainable]


def places_of(layers: Sequence[Any]) -> dict[int, tuple[Frame, ...]]:
    """By the id of each variable's array: the user's `add_weight`, or else the line that made its layer."""
    places = {}
    for part in (part for layer in layers for part in layers_in(layer)):
        for value in (held_value(variable) for variable in part.weights):
            is_own = not type(part).__module__.startswith("keras.")
            places[id(value)] = (made_at(value) if is_own else ()) or place_of(part)
    return places


@contextlib.contextmanager
def stateless(variables: Sequence[Any], values: Sequence[Any]) -> Iterator[Callable[[], list[Any]]]:
    """Inside it the variables have these values. It gives a function for the new values of those that were assigned."""
    with keras_package().StatelessScope(list(zip(variables, values)), initialize_variables=False) as scope:
        before = list(map(scope.get_current_value, variables))
        yield lambda: [new for new, old in zip(map(scope.get_current_value, variables), before) if new is not old]
