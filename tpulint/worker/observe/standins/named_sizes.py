"""Finds sizes by their names, among a script's variables and in its config objects."""

import contextlib
import dataclasses
import inspect
import itertools
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tpulint.worker.observe.standins.graph import Node, Scope, Symbol

_SIZE = r"(_?(size|sz|len|length|dim))"
_ROLES = {
    "batch": rf"(\w+_)?(batch{_SIZE}|bsz?)|((global|local|micro|train)_)?batch|b",
    "sequence": rf"(\w+_)?((seq|sequence|context|ctx|block|window|target|input|source|text|token)s?{_SIZE}|n_ctx)"
    r"|max_?(len|length|tokens)|max_seq|context_window|n_positions|(num|n)_frames|t",
    "side": rf"(\w+_)?((image|img|crop|input){_SIZE}|resolution|img_res|image_res)",
    "height": r"(\w+_)?(image|img|input|frame)_(h|height)|height",
    "width": r"(\w+_)?(image|img|input|frame)_(w|width)|width",
    "channels": r"(image|img|in|input|num|n)_(c|chans|channels)|channels",
    "vocabulary": r"(\w+_)?(vocab|vocabulary)_?size|(n|num)_vocab|vocab|get_?piece_?size|piece_size",
    "classes": r"(n|num)_?(classes|labels|class)",
}
_PATTERNS = {role: re.compile(pattern, re.IGNORECASE) for role, pattern in _ROLES.items()}
_NOT_TRAINING = re.compile(r"(\b|_)(eval|val|valid|validation|test|predict|decode|sample|gen|prefill)", re.IGNORECASE)
_CONFIG_NAME = re.compile(r"(?i).*(config|cfg|conf|args|flags|opts?|options|hparams|hps|settings|params)|c|self|h")
_DEEPEST, _MOST_FIELDS = 3, 2000


class Named(NamedTuple):
    role: str
    value: int
    name: str
    source: str
    rank: int
    """0 if the data's own library was given it, 1 if the function that called that was, and 2 for a config."""

    def __str__(self) -> str:
        return f"{self.name} at {self.source}"


def role_of(name: object) -> str | None:
    return next((role for role, pattern in _PATTERNS.items() if pattern.fullmatch(str(name))), None)


def is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def given_to(calls: Iterable[Node]) -> Iterator[Named]:
    """The last call first."""
    for call in reversed(list(calls)):
        for name, value in call.kwargs.items():
            yield from _sizes(name, name, value, call.where, 0, _DEEPEST - 1)


def in_scopes(scopes: Iterable[Scope], *, is_near: bool) -> Iterator[Named]:
    """`is_near` says that they are the callers of the data's library."""
    for place, variables, constants in scopes:
        source = f"{os.path.basename(place.path)}:{place.line}"
        is_function = not (place.function or "").endswith("<module>")
        for name, value in list(variables.items()):
            if is_size(value) or _CONFIG_NAME.fullmatch(name) or _is_record(value):
                yield from _sizes(name, name, value, source, 1 if is_near and is_function and is_size(value) else 2, 0)
        for name, value in list(constants.items()) * is_function:
            if is_size(value) or _CONFIG_NAME.fullmatch(name) or type(value).__name__ == "FlagHolder":
                yield from _sizes(name, name, value, source, 2, 0)


def _sizes(path: str, name: str, value: Any, source: str, rank: int, depth: int) -> Iterator[Named]:
    if type(value).__name__ == "FlagHolder":
        with contextlib.suppress(Exception):
            name, value = value.name, value.value
    if is_size(value):
        if role := role_of(name):
            # A letter may mean anything, and a size for evaluation serves only if there is no other.
            doubt = 2 * (len(name) == 1) + (rank == 2 and bool(_NOT_TRAINING.search(path)))
            yield Named(role, int(value), path, source, rank + doubt)
    elif isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        if role_of(name.replace("shape", "size")) == "side" and len(value) in (2, 3) and all(map(is_size, value)):
            order = ("channels", "height", "width") if value[0] <= 4 < value[-1] else ("height", "width", "channels")
            yield from (Named(role, int(size), path, source, rank) for role, size in zip(order, value))
    elif depth < _DEEPEST:
        for key, member in _fields(value):
            yield from _sizes(f"{path}.{key}", str(key), member, source, rank, depth + 1)


def _is_record(value: Any) -> bool:
    return not isinstance(value, Symbol | type) and dataclasses.is_dataclass(value)


def _fields(value: Any) -> list[tuple[Any, Any]]:
    """Of a config in any of the usual systems."""
    if isinstance(value, Symbol | str | bytes) or inspect.isroutine(value) or hasattr(type(value), "shape"):
        return []
    with contextlib.suppress(Exception):
        kind = type(value)
        if hasattr(kind, "flag_values_dict"):
            return [(flag.name, flag.value) for flag in value.get_key_flags_for_module("__main__")]
        if hasattr(kind, "_asdict"):
            return list(value._asdict().items())
        if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
            return [pair for key in itertools.islice(value.keys(), _MOST_FIELDS) for pair in _entry(value, key)]
        members = {**({} if inspect.isclass(value) else vars(kind)), **vars(value)}
        return [(key, member) for key, member in members.items() if not key.startswith("__")]
    return []


def _entry(config: Any, key: Any) -> Iterator[tuple[Any, Any]]:
    # One value that is required and absent must not hide the others.
    with contextlib.suppress(Exception):
        yield key, config[key]


def best(sizes: Iterable[Named], role: str) -> list[tuple[Named, bool]]:
    """Each value once, the likeliest first, and whether to take it is to guess."""
    ranked = sorted((each for each in sizes if each.role == role), key=lambda each: each.rank)
    firsts = list({each.value: each for each in reversed(ranked)}.values())
    firsts.sort(key=ranked.index)
    is_contested = len(firsts) > 1 and firsts[0].rank == firsts[1].rank == 2
    return [(each, bool(n) or is_contested or each.rank > 2) for n, each in enumerate(firsts[:3])]
