"""How a stand-in came to be: the imports, calls and subscripts that the script made on the way to it."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple

from tpulint.ir.program import Frame
from tpulint.worker.runtime.frames import frame_at, is_user_file

Op = Literal["package", "file", "attribute", "call", "item", "element", "apply"]
"""An `element` comes of iterating. To `apply` is to put off a real function until its arguments are known."""


class Scope(NamedTuple):
    """The variables of one of the user's functions, as they were."""

    place: Frame
    variables: Mapping[str, Any]
    constants: Mapping[str, Any]


class Symbol:
    """The base of stand-ins, which keep their own state under one name so that every other is free."""

    _node: "Node"


@dataclass(eq=False)
class Node:
    op: Op
    name: str
    """Of the package, file, attribute, key or function."""
    parent: "Node | None" = None
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None
    place: Frame | None = None
    scopes: tuple[Scope, ...] = ()
    is_data: bool = False
    """It is, or is computed from, what a loader yielded."""
    members: dict[Any, Any] = field(default_factory=dict)
    """What the script assigned to its attributes or items."""
    length: int | None = None
    """For an item, into how many the script unpacked its parent."""
    steps_fed: int = 0
    """For a loader, how many calls have taken its batches."""

    @property
    def operands(self) -> "list[Node]":
        return [symbol._node for symbol in symbols_in((self.args, self.kwargs))]

    @property
    def is_name(self) -> bool:
        """Whether it is only a dotted name, such as `tf.data.Dataset`."""
        return self.op == "package" or (self.op == "attribute" and bool(self.parent and self.parent.is_name))

    @property
    def origin(self) -> "Node":
        """The package or the file that it comes from."""
        node = self
        while earlier := node.parent or next(iter(node.operands), None):
            node = earlier
        return node

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.place.path)}:{self.place.line}" if self.place else self.origin.name

    def __str__(self) -> str:
        if self.is_name or self.op == "file":
            return f"{self.parent}.{self.name}" if self.parent else self.name
        if self.op == "call" and self.parent and self.parent.is_name:
            return f"{self.parent}()"
        return f"{self.name or 'a value'} from {self.origin.name}"


def symbols_in(value: Any, depth: int = 4) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif depth and isinstance(value, list | tuple | dict | slice):
        parts = (value.start, value.stop) if isinstance(value, slice) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from symbols_in(part, depth - 1)


def lineage(node: Node) -> list[Node]:
    """All that it was made from, earliest first, and then itself."""
    seen: dict[Node, None] = {}
    pending = [(node, False)]
    entered = set()
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            seen[each] = None
        elif each not in entered:
            entered.add(each)
            earlier = [*filter(None, [each.parent]), *each.operands]
            pending += [(each, True), *((other, False) for other in reversed(earlier))]
    return list(seen)


def user_frames() -> Iterator[FrameType]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if is_user_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def here() -> Frame | None:
    return next(map(frame_at, user_frames()), None)


def scopes_here() -> tuple[Scope, ...]:
    return tuple(Scope(frame_at(frame), dict(frame.f_locals), frame.f_globals) for frame in user_frames())
