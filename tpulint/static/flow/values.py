"""The abstract values: what the analysis knows of a value. Whatever it does not know is left at its default."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

from tpulint.source.bindings import Import
from tpulint.source.module import File
from tpulint.source.resolver import Library
from tpulint.static.flow.faults import Place
from tpulint.static.flow.loops import Cause, Loop, Pass, StepCall
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.variables import Variables

_DEEPEST = 3
MOST_ITEMS = 16
Kind = Literal["", "number", "text", "list", "shape", "numpy", "device", "tree"]
"""`tree` is what crosses a jit boundary: a device array, or a container of them."""
Role = Literal[
    "",
    "mask",
    "length",
    "trimmed",
    "batch_count",
    "indexer",
    "record",
    "generator",
    "integers",
    "sweep",
    "dataset",
    "endless",
]


class Traced(IntEnum):
    NO = 0
    MAYBE = 1
    SURELY = 2


class Birth(NamedTuple):
    """Where an object is created afresh on each pass of a loop, so that it misses jit's cache."""

    what: str
    place: Place
    during: Pass


class Preparation(NamedTuple):
    """The eager jax ops that a data loader ran to make a value."""

    ops: tuple[Place, ...]
    from_host: bool
    per_example: bool = False


class Series(NamedTuple):
    """An iterable whose items are worked out only when a loop draws them."""

    how: Literal["range", "slice", "enumerate", "zip"]
    of: tuple["Value", ...]


class Data(NamedTuple):
    kind: Kind = ""
    known: bool = False
    constant: object = None
    size: Size | None = None
    """Its value, as an integer."""
    length: Size | None = None
    items: tuple["Value", ...] | None = None
    fields: Mapping[str, "Value"] | None = None
    element: "Value | None" = None
    loops: frozenset[Loop] = frozenset()
    """The loops on whose pass its content depends."""
    changes: Cause | None = None
    """As a number, it keeps taking new values."""
    varies: Cause | None = None
    """Its shape keeps changing."""
    joins: frozenset[tuple[Place, Pass]] = frozenset()
    """The concatenations that made it, if it has not been sliced since."""
    step: StepCall | None = None
    traced: Traced = Traced.NO
    role: Role = ""
    series: Series | None = None
    birth: Birth | None = None
    prepared: Preparation | None = None

    @property
    def integer(self) -> int | None:
        return self.constant if type(self.constant) is int else None

    @property
    def on_device(self) -> bool:
        return self.kind in ("device", "tree")


@dataclass(eq=False, slots=True)
class Scope:
    module: File
    parent: "Scope | None" = None
    names: Variables["Value"] = field(default_factory=Variables)
    outer_names: frozenset[str] = frozenset()
    """Those declared `global` or `nonlocal`."""


@dataclass(frozen=True, slots=True)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    birth: Birth | None = None
    cached: bool = False

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")


@dataclass(eq=False, slots=True)
class Class:
    node: ast.ClassDef
    scope: Scope
    members: dict[str, "Value"] | None = None
    bases: tuple["Value", ...] = ()


@dataclass(eq=False, slots=True)
class Instance:
    of: Class
    birth: Birth | None = None
    attributes: Variables["Value"] = field(default_factory=Variables)


class Statics(NamedTuple):
    positions: frozenset[int] = frozenset()
    names: frozenset[str] = frozenset()
    complete: bool = True


@dataclass(frozen=True, slots=True)
class Wrapped:
    """A callable around another. `by` is the library function that wraps it, or the decorator's kind."""

    how: Literal["jit", "partial", "method", "transform", "decorated", "static", "property"]
    inner: "Value"
    by: str = ""
    args: tuple["Value", ...] = ()
    keywords: tuple[tuple[str, "Value"], ...] = ()
    statics: Statics = Statics()  # noqa: RUF009
    birth: Birth | None = None
    place: Place | None = None


Value: TypeAlias = Data | Library | Import | File | Function | Class | Instance | Wrapped
"""An `Import` is followed only when its name is used."""
UNKNOWN = Data()


def as_data(value: Value | None) -> Data:
    return value if isinstance(value, Data) else UNKNOWN


def constant(value: object) -> Data:
    if isinstance(value, int | float):
        return Data("number", True, value) if abs(value) < 2**63 else Data("number")
    return Data("text" if isinstance(value, str) else "", True, value)


def sequence(items: Iterable[Value]) -> Data:
    kept = tuple(items)
    if len(kept) > 4 * MOST_ITEMS:
        return Data("list", length=Size.of(len(kept)), element=join_all(kept[:MOST_ITEMS]))
    return Data("list", items=kept)


def parts(data: Data) -> tuple[Value, ...]:
    if data.items is not None:
        return data.items
    return (*(data.fields or {}).values(), *([data.element] if data.element is not None else []))


def with_parts(data: Data, new: Sequence[Value]) -> Data:
    """The same container, with `new` in place of its `parts`."""
    fields = None if data.fields is None else dict(zip(data.fields, new))
    if data.items is not None:
        return data._replace(items=tuple(new), fields=fields)
    return data._replace(fields=fields, element=None if data.element is None else new[-1])


def within(values: Iterable[Value], depth: int = _DEEPEST) -> Iterator[Data]:
    """The data among `values`, and all that it contains."""
    for value in values:
        if isinstance(value, Data):
            yield value
            if depth and (value.items or value.fields or value.element is not None):
                yield from within(parts(value)[:MOST_ITEMS], depth - 1)


def mapped(value: Value, change: Callable[[Data], Data], depth: int = _DEEPEST) -> Value:
    """With `change` applied to the data and to all that it contains."""
    if not isinstance(value, Data):
        return value
    if not depth or len(parts(value)) > MOST_ITEMS:
        value = value._replace(items=None, fields=None, element=None)
    if value.items:
        value = value._replace(items=tuple(mapped(item, change, depth - 1) for item in value.items))
    if value.fields:
        value = value._replace(fields={key: mapped(item, change, depth - 1) for key, item in value.fields.items()})
    if value.element is not None:
        value = value._replace(element=mapped(value.element, change, depth - 1))
    return change(value)


def derived(values: Iterable[Value], kind: Kind = "") -> Data:
    """The result of an unknown computation on `values`."""
    loops: frozenset[Loop] = frozenset()
    traced = Traced.NO
    for data in within(values, 1):
        if data.loops:
            loops |= data.loops
        if data.traced:
            traced = Traced.MAYBE
    return Data(kind, loops=loops, traced=traced) if kind or loops or traced else UNKNOWN


def join(a: Value, b: Value, depth: int = _DEEPEST) -> Value:
    """What holds of a value that may be either."""
    if a is b:
        return a
    if not isinstance(a, Data) or not isinstance(b, Data):
        return max(a, b, key=lambda value: (isinstance(value, Wrapped) and value.how == "jit", type(value) is not Data))
    same = a.known and b.known and a.constant == b.constant
    items = fields = element = None
    if depth and a.items is not None and b.items is not None and len(a.items) == len(b.items) <= MOST_ITEMS:
        items = tuple(join(x, y, depth - 1) for x, y in zip(a.items, b.items))
    elif depth and a.fields is not None and b.fields is not None:
        fields = {key: join(item, b.fields[key], depth - 1) for key, item in a.fields.items() if key in b.fields}
    elif depth and a.kind == b.kind == "list" and (contents := (*parts(a), *parts(b))):
        element = join_all(contents[:MOST_ITEMS], depth - 1)
    return Data(
        a.kind if a.kind == b.kind else "tree" if a.on_device and b.on_device else "",
        same,
        a.constant if same else None,
        a.size if a.size == b.size else None,
        a.length if a.length == b.length else None,
        items,
        fields,
        element,
        a.loops | b.loops,
        a.changes and b.changes,
        a.varies and b.varies,
        a.joins and b.joins and a.joins | b.joins,
        a.step and b.step,
        min(a.traced, b.traced) or min(max(a.traced, b.traced), Traced.MAYBE),
        a.role if a.role == b.role else "",
        prepared=a.prepared and b.prepared,
    )


def join_all(values: Iterable[Value], depth: int = _DEEPEST) -> Value:
    kept = tuple(values)
    return reduce(lambda a, b: join(a, b, depth), kept) if kept else UNKNOWN


def element_of(value: Value, loops: frozenset[Loop] = frozenset()) -> Value:
    """Any one of its items. If `loops` take a new one on each pass, what differs among the items differs by pass."""
    data = as_data(value)
    if contents := parts(data):
        found = join_all(contents[:MOST_ITEMS])
    else:
        kind = data.kind if data.kind in ("numpy", "device", "tree") else ""
        # Unpacking a batch gives its parts, which vary with it.
        varies = data.varies if data.kind in ("", "tree") and not loops else None
        found = Data(kind, step=data.step, traced=data.traced, varies=varies, prepared=data.prepared)
    if not loops and not data.loops:
        return found

    def drawn(item: Data) -> Data:
        changes, varies = (c and c._replace(loops=c.loops | loops) for c in (item.changes, item.varies))
        return item._replace(loops=item.loops | data.loops | loops, changes=changes, varies=varies)

    return mapped(found, drawn)


def innermost(value: Value) -> Value:
    while isinstance(value, Wrapped):
        value = value.inner
    return value
