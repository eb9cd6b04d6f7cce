"""The arrays and dicts that a made-up batch consists of."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from tpulint.worker.observe.standins.call_site import unpacked_into

_OF_JAX_ARRAYS = frozenset({"aval", *dir(jax.Array)})


class Tensor(np.ndarray[Any, Any]):
    """A NumPy array that also takes the calls with which scripts get one out of a loader's own type."""

    def numpy(self, *_: Any, **__: Any) -> Any:
        return self.view(np.ndarray)

    def to(self, *_: Any, **__: Any) -> "Tensor":
        return self

    def long(self) -> Any:
        return self.astype(np.int64)

    def float(self) -> Any:
        return self.astype(np.float32)

    def permute(self, *axes: Any) -> Any:
        return self.transpose(*axes)

    _numpy = numpy
    cpu = detach = contiguous = clone = pin_memory = to


@dataclass(frozen=True)
class Spec:
    """How a loader describes one of its arrays beforehand."""

    shape: tuple[int, ...]
    dtype: Any

    @staticmethod
    def of(array: Any) -> "Spec":
        # NumPy takes any object with a `dtype` for one.
        return Spec(array.shape, SimpleNamespace(dtype=array.dtype, as_numpy_dtype=array.dtype, name=array.dtype.name))


class Wanted(BaseException):
    """The code asked a batch for a part that it lacks. No `except Exception` may hide that.

    `keys` are those that it has. A range for `key` asks for a tuple of that length.
    """

    def __init__(self, keys: frozenset[Any], key: Any, *, is_optional: bool = False) -> None:
        self.keys, self.key, self.is_optional = keys, key, is_optional


class Fields(dict[Any, Any]):
    """It serves for a named tuple or a dataclass too."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)


class OpenFields(Fields):
    """It has any key that the code asks for, once it is made anew."""

    def __missing__(self, key: Any) -> Any:
        raise Wanted(frozenset(self.keys()), key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(Tensor, name) or name in _OF_JAX_ARRAYS:
            return super().__getattr__(name)
        return self[name]

    def get(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            raise Wanted(frozenset(self.keys()), key, is_optional=True)
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        self[key]
        return super().pop(key)

    def __iter__(self) -> Iterator[Any]:
        if count := unpacked_into(sys._getframe(1)):
            raise Wanted(frozenset(self.keys()), range(count))
        return super().__iter__()


def _register(kind: type[Fields]) -> None:
    def flatten(fields: Fields) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        keys = tuple(sorted(fields.keys(), key=str))
        return [(jax.tree_util.DictKey(key), fields[key]) for key in keys], keys

    jax.tree_util.register_pytree_with_keys(kind, flatten, lambda keys, values: kind(zip(keys, values)))


_register(Fields)
_register(OpenFields)
