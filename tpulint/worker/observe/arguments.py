"""Describes a call in the terms of jit's cache key, under the names that the user gave its parts."""

import dataclasses
import enum
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tpulint.protocol.observations import Argument, Placement, Static
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.compat.names import flatten_one_level
from tpulint.worker.runtime.frames import is_user_file
from tpulint.worker.tracing.flatten import short_dtype

_DEEPEST = 16
_LONGEST_TEXT = 60
_SCALARS = (bool, int, float, complex, np.generic)
_serials: dict[int, tuple[int, Any]] = {}


def serial(value: Any) -> int:
    """A small number for an object's identity. The object is kept alive, so that no other can take its `id`."""
    return _serials.setdefault(id(value), (len(_serials) + 1, value))[0]


def describe_call(
    dispatch: Dispatch, placements: Sequence[Placement], function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Argument, ...], tuple[Static, ...]]:
    parts = [part for name, value in _named(function, args, kwargs) for part in _parts(name, value, ())]
    is_direct = function is dispatch.function and any(dispatch.names)
    by_identity = {id(value): name for name, value in reversed(parts)}
    names: list[str] = []
    for index, leaf in enumerate(dispatch.leaves):
        own = dispatch.names[index] if is_direct else by_identity.get(id(leaf))
        names.append(own if own and own not in names[-1:] else f"input {index}")
    arguments = tuple(
        Argument(
            name, tuple(aval.shape), short_dtype(aval.dtype), getattr(aval, "weak_type", False), placement, _mesh(aval)
        )
        for name, aval, placement in zip(names, dispatch.closed.in_avals, placements)
    )
    traced_scalars = [leaf for leaf in dispatch.leaves if isinstance(leaf, _SCALARS)]
    traced_names = set(names)

    def is_traced(name: str, value: Any) -> bool:
        if isinstance(value, _SCALARS):
            return name in traced_names or (not is_direct and value in traced_scalars)
        return isinstance(value, jax.Array | np.ndarray)

    return arguments, tuple(_static(name, value) for name, value in parts if not is_traced(name, value))


def _mesh(aval: Any) -> str:
    axes = getattr(getattr(getattr(aval, "sharding", None), "mesh", None), "shape", None)
    return f"mesh {dict(axes)}" if axes else "no mesh"


def _named(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    try:
        signature = getattr(function, "_signature", None) or inspect.signature(function)
        yield from signature.bind(*args, **kwargs).arguments.items()
    except (TypeError, ValueError, AttributeError):
        yield from [("args", tuple(args)), *kwargs.items()]


def _parts(name: str, value: Any, parents: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """The leaves of a value, and also the static fields that flattening it would hide."""
    if id(value) in parents:
        return
    children = _children(value) if len(parents) < _DEEPEST else None
    if children is None:
        yield name, value
        return
    for key, child in children:
        yield from _parts(name + key, child, (*parents, id(value)))


def _children(value: Any) -> list[tuple[str, Any]] | None:
    kind = type(value)
    if value is None or isinstance(value, (jax.Array, np.ndarray, type, *_SCALARS)):
        return None
    # First, since in newer versions of flax it is a dataclass too, but with none of its attributes as fields.
    if any(base.__module__ == "flax.nnx.pytreelib" for base in kind.__mro__):
        return [(f".{name}", child) for name, child in vars(value).items() if not str(name).startswith("_")]
    is_node = not jax.tree_util.all_leaves([value])
    if dataclasses.is_dataclass(value) and (is_node or not _by_identity(kind)):
        fields = (field.name for field in dataclasses.fields(value) if field.compare)
        return [(f".{name}", getattr(value, name)) for name in fields if hasattr(value, name)]
    if not is_node:
        return None
    children = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda child: child is not value)[0]
    named = [(jax.tree_util.keystr(path), child) for path, child in children]
    # A library's own nodes keep bookkeeping there, which changes only when something that is named does.
    if is_user_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<") and not isinstance(
        value, tuple
    ):
        named.append((".aux_data", flatten_one_level(value)[1]))
    return named


def _by_identity(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__


def _static(name: str, value: Any) -> Static:
    if value is None or isinstance(value, bool | np.bool_ | str | enum.Enum | type | np.dtype):
        return Static(name, _text(value), "choice")
    if isinstance(value, int | np.integer):
        return Static(name, str(value), "integer")
    if isinstance(value, _SCALARS):
        return Static(name, str(value), "number")
    if inspect.ismethod(value):
        return Static(name, f"{value.__name__} of {type(value.__self__).__name__} #{serial(value.__self__)}", "object")
    if _by_identity(type(value)) or isinstance(value, functools.partial):
        title = getattr(value, "__name__", type(value).__name__)
        return Static(name, f"{title} #{serial(value)}", "object")
    return Static(name, _text(value), "number")


def _text(value: Any) -> str:
    try:
        text = re.sub(r" at 0x[0-9a-f]+", "", " ".join(repr(value).split()))
    except Exception:
        text = type(value).__name__
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}... ({hash(text) % 0x10000:04x})"
