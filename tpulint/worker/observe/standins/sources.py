"""A place where missing data enters the script, with the structure that its batches are so far taken to have."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tpulint.protocol.notation import DTYPES
from tpulint.worker.observe.placeholders import unbacked_zeros
from tpulint.worker.observe.standins.call_site import tree_of
from tpulint.worker.observe.standins.graph import Node
from tpulint.worker.observe.standins.ledger import COUNT
from tpulint.worker.observe.standins.options import Option
from tpulint.worker.observe.standins.pipeline import Path, Pipeline
from tpulint.worker.observe.standins.tensor import Fields, OpenFields, Tensor, Wanted
from tpulint.worker.runtime.frames import is_user_file, module_files

_SHORT = {long: short for short, long in DTYPES.items()}
_LONGEST_TUPLE = 4
_MOST_WRITABLE = 2**28
UNKNOWN = "?"


@dataclass(eq=False)
class Source:
    loader: Node
    pipeline: Pipeline
    parts: dict[Path, list[Any] | int | None] = field(default_factory=dict)
    """At each path: a dict's keys, a tuple's length, or None for an array. With no entry for (), nothing is known."""
    chosen: dict[Path, Option] = field(default_factory=dict)
    leading: tuple[int, ...] = ()
    """The batch's axes, unless the script's own indexing decides them."""
    leading_source: str = ""
    stacked: int = 1
    """How many of its elements the script puts into one batch."""
    is_leading_guess: bool = False
    optional: list[Any] = field(default_factory=list)
    declared: Any = None
    """The part of `--data` that it yields."""

    def __post_init__(self) -> None:
        if self.pipeline.is_complete:
            self.adopt(list(self.pipeline.hints))

    def adopt(self, paths: list[Path]) -> None:
        for path in paths:
            for depth, key in enumerate(path):
                known = self.parts.get(path[:depth])
                if isinstance(key, int):
                    self.parts[path[:depth]] = max(key + 1, known if isinstance(known, int) else 0)
                else:
                    self.parts[path[:depth]] = list(dict.fromkeys([*(known if isinstance(known, list) else ()), key]))
            self.parts[path] = None

    @property
    def is_open(self) -> bool:
        return () not in self.parts

    def arrays(self, path: Path = ()) -> Iterator[Path]:
        part = self.parts.get(path, [] if path == () else None)
        if part is None:
            yield path
        for key in range(part) if isinstance(part, int) else part or ():
            yield from self.arrays((*path, key))

    def build(self, array: Callable[[Path], Any], path: Path = ()) -> Any:
        part = self.parts.get(path, [] if path == () else None)
        if part is None:
            return array(path)
        if isinstance(part, int):
            return tuple(self.build(array, (*path, index)) for index in range(part))
        kind = Fields if self.pipeline.is_complete else OpenFields
        return kind({key: self.build(array, (*path, key)) for key in part})

    def batch(self, leading: tuple[int, ...], chosen: Mapping[Path, Option]) -> Any:
        if self.is_open or self.parts[()] == []:
            # One array, under a key that no code asks for, so that `pmap` and `vmap` have something to map.
            return OpenFields({self: zeros(leading, "float32")})
        return self.build(lambda path: zeros((*leading, *chosen[path].shape), chosen[path].dtype))

    def grant(self, wanted: Wanted) -> bool:
        """Adds the part, if it was this source's batch that was asked for it."""
        key, is_bare = wanted.key, self in wanted.keys
        if is_bare and not isinstance(key, str):
            is_index = type(key) is int and 0 <= key < _LONGEST_TUPLE
            self.parts[()] = len(key) if isinstance(key, range) else max(2, key + 1) if is_index else None
            return True
        dicts = [path for path, keys in self.parts.items() if isinstance(keys, list) and key not in keys]
        path = (
            () if is_bare else next((p for p in dicts if wanted.keys & set(self._keys(p)) or not self._keys(p)), None)
        )
        if path is None or not isinstance(key, str):
            return False
        self.parts[path] = [*self._keys(path), key]
        self.optional += [key] * wanted.is_optional
        return True

    def _keys(self, path: Path) -> list[Any]:
        keys = self.parts.get(path)
        return keys if isinstance(keys, list) else []

    def learn_from(self, error: Exception) -> bool:
        """Takes in what an error of the script's says about the structure. Returns whether that changed."""
        root, text = self.parts.get((), []), str(error)
        needed = re.search(r"missing \d+ required [\w -]+: (.*)", text) if isinstance(error, TypeError) else None
        keys = re.findall(r"'(\w+)'", needed[1]) if needed else error.args[:1] * isinstance(error, KeyError)
        keys = [key for key in keys if isinstance(key, str) and isinstance(root, list) and key not in root]
        if isinstance(root, list) and not self.pipeline.is_complete:
            if not root and "keywords must be strings" in text:
                keys = self.likely_keys() or ["input_ids"]
            if keys:
                self.parts[()] = [*root, *keys]
                return True
        if self.is_open:
            self.parts[()] = None
            return True
        if isinstance(root, int) and isinstance(error, IndexError) and "tuple index" in text:
            self.parts[()] = root + 1
            return root < _LONGEST_TUPLE
        last = [*self.arrays()][-1:]
        if last and last[0] and "string index" in text and (key := re.search(r"'(\w+)'", text)):
            self.parts[last[0]] = [key[1]]
            return True
        return False

    def likely_keys(self) -> list[Any]:
        """For code that goes through a batch's keys before anything has named one."""
        known = self._keys(()) or [path[0] for path in self.pipeline.hints if path and isinstance(path[0], str)]
        return list(dict.fromkeys(known or _keys_in_source(self.loader)))

    def spelled(self, chosen: Mapping[Path, Option]) -> str:
        """As `--data` takes it."""
        axes = [self.stacked] * (self.stacked > 1) + [UNKNOWN if size == COUNT else size for size in self.leading]
        leading = UNKNOWN if self.leading_source in (UNKNOWN, "") else ", ".join(map(str, axes))

        def array(path: Path) -> _Text:
            option = chosen.get(path)
            sizes = ["?" if n in option.probed else str(size) for n, size in enumerate(option.shape)] if option else "?"
            return _Text(
                f"{_SHORT.get(option.dtype if option else '', 'f32')}[{', '.join(filter(None, [leading, *sizes]))}]"
            )

        return repr(array(()) if self.is_open else self.build(array))


class _Text(str):
    __repr__ = str.__str__


def zeros(shape: tuple[int, ...], dtype: str) -> Any:
    is_large = math.prod(shape) > _MOST_WRITABLE
    return (unbacked_zeros(shape, np.dtype(dtype)) if is_large else np.zeros(shape, dtype)).view(Tensor)


def _keys_in_source(loader: Node) -> Iterator[str]:
    files = [*(scope.place.path for scope in loader.scopes), *filter(is_user_file, module_files())]
    for node in (node for path in dict.fromkeys(files) for node in ast.walk(tree_of(path))):
        match node:
            case ast.Subscript(ast.Name("batch"), ast.Constant(str(key)), ast.Load()) | ast.Call(
                ast.Attribute(ast.Name("batch"), "pop"), [ast.Constant(str(key)), *_]
            ):
                yield key
