"""What an expression may stand for."""

import ast
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpulint.ir.program import Frame
from tpulint.source.module import File
from tpulint.source.resolver import Library

TARGET, COMMAND = "<target>", "<command>"
"""The paths of places in a one-line target, and among a command's arguments."""
Keys = tuple[str, ...]


def is_in_file(place: Frame) -> bool:
    return place.path not in (TARGET, COMMAND)


class Launch(NamedTuple):
    """How a script was started."""

    words: tuple[str, ...]
    files: tuple[str, ...]
    """The project's code that ran, and the config files that it read."""


class Number(NamedTuple):
    value: float
    place: Frame
    """A literal, or the arithmetic that gives it."""
    name: str = ""
    how: str = ""
    operands: "tuple[Number, ...]" = ()


class Context(NamedTuple):
    file: File
    callers: tuple[Frame, ...] = ()
    """As the trace saw them, innermost first."""
    entered: "tuple[tuple[ast.AST, Code], ...]" = ()
    """The functions and classes that were followed from a known call, each with that call."""


class Code(NamedTuple):
    """A container, a definition, or a library's call: whatever is looked into only when asked."""

    node: ast.AST
    context: Context


class Instance(NamedTuple):
    kind: Code
    call: Code | None


@dataclass(frozen=True)
class Listed:
    """A list in a config file or on the command line."""

    items: tuple[Number, ...]


@dataclass(frozen=True)
class Section:
    """Some part of a command's config, known by the keys that lead to it."""

    keys: Keys


Value = Number | Code | Instance | Library | Listed | Section

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": math.pow,
    "USub": operator.neg,
    "int": int,
    "round": round,
    "ceil": math.ceil,
    "floor": math.floor,
    "max": max,
    "min": min,
}


def computed(how: str, operands: Sequence[Number], place: Frame) -> list[Value]:
    try:
        value = ARITHMETIC[how](*(operand.value for operand in operands))
    except (ArithmeticError, TypeError, ValueError):
        return []
    if how in ("int", "max", "min") and (same := [each for each in operands if each.value == value and not each.how]):
        return [same[0]]
    return [Number(value, place, "", how, tuple(operands))]
