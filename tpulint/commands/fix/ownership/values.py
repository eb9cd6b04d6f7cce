"""What a variable may hold: parts of the pytrees that the program has made, and functions."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tpulint.source.module import File
from tpulint.source.resolver import Library

ANY = ...
"""A key that is not known. In a place it also stands for any depth."""
Keys = tuple[object, ...]
Kind = Literal["array", "container", "any"]


class Made:
    """One new pytree, which has no array twice. Each run of an expression makes another."""


class Donated(NamedTuple):
    where: str


class Jitted:
    """A compiled function, whose results are always new buffers."""


@dataclass(frozen=True, eq=False)
class Scope:
    """One call of a function, or one run of a module."""

    node: ast.AST
    file: File
    parent: "Scope | None"
    variables: frozenset[str]
    shared: frozenset[str]
    """The names that other code can read at any time."""


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
    file: File
    closure: Scope | None


class Held(NamedTuple):
    """At `place` in the value stands the part of `origin` that `path` leads to."""

    origin: Made | Donated | Jitted | Definition | Library | File
    kind: Kind = "any"
    path: Keys = ()
    place: Keys = ()

    def overlaps(self, other: "Held") -> bool:
        is_same = self.origin is other.origin and isinstance(self.origin, Made)
        return is_same and all(map(_may_equal, self.path, other.path))


Value = frozenset[Held]
NOTHING: Value = frozenset()
"""A number, a string or None."""
JITTED: Value = frozenset([Held(Jitted())])


def fresh(kind: Kind = "any") -> Value:
    return frozenset([Held(Made(), kind)])


def union(values: Iterable[Value]) -> Value:
    return NOTHING.union(*values)


def item(value: Value, key: object) -> Value:
    found = set()
    for held in value:
        if not held.place:
            is_array = held.kind == "array"
            found.add(held if is_array else held._replace(kind="any", path=(*held.path, key)))
        elif held.place[0] is ANY:
            found.add(held)
        elif _may_equal(held.place[0], key):
            found.add(held._replace(place=held.place[1:]))
    return frozenset(found)


def placed(value: Value, key: object) -> Value:
    return frozenset(held._replace(place=(ANY,) if key is ANY else (key, *held.place)) for held in value)


def leaves(value: Value) -> Value:
    """Any one of its arrays."""
    data = (held for held in value if isinstance(held.origin, Made | Library))
    return frozenset(held._replace(kind="array", place=()) for held in data)


def common(value: Value, others: Iterable[Held]) -> Value:
    """The parts of `value` that `others` may hold too."""
    by_origin: dict[int, list[Held]] = {}
    for other in others:
        by_origin.setdefault(id(other.origin), []).append(other)
    return frozenset(held for held in value if any(map(held.overlaps, by_origin.get(id(held.origin), ()))))


def is_array(value: Value) -> bool:
    """A number counts."""
    return all(held.kind == "array" and not held.place for held in value)


def may_be_container(value: Value) -> bool:
    """Whether a list, a tuple or a dict that the source spells out is among what it may be."""
    return any(held.kind == "container" and not held.place for held in value)


def _may_equal(one: object, other: object) -> bool:
    """A named tuple's field has both a name and an index."""
    return one is ANY or type(one) is not type(other) or one == other
