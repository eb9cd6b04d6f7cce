"""The settings that are varied, and the candidates that they make."""

import ast
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from tpulint.base.errors import UsageError
from tpulint.hardware.chips import Chip
from tpulint.hardware.slices import devices_per_chip

TPU = "tpu"
NAME = r"[A-Za-z_][\w.-]*"
MOST_CANDIDATES = 100_000
_USAGE = "Write NAME=A,B,C or NAME=LOW:HIGH[:STEP], as in batch=8:256:8."
_NUMBER = r"[-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18})(?:[eE][-+]?\d{1,2})?"
_RANGE = re.compile(rf"({_NUMBER}):({_NUMBER})(?::({_NUMBER}))?")
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "None": None}
_BATCH = re.compile(r"batch|(^|[._-])m?bsz?$|^b$", re.IGNORECASE)
_NOT_A_SIZE = re.compile(r"eval|valid|test|norm|(num|n)[_-]?\w*batch|batches|batch[_-]?(axis|dim)", re.IGNORECASE)
_PER_DEVICE = re.compile(r"device|local|per[_-]?(chip|core|replica)|micro", re.IGNORECASE)

Point = tuple[int, ...]
"""A candidate: for each axis, the index of its value."""


class Value(NamedTuple):
    text: str
    """What takes the place of `{name}`."""
    literal: Any
    """What `tpulint_targets()` gets."""


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Value, ...]
    """Numbers are in rising order."""

    @cached_property
    def is_numeric(self) -> bool:
        return all(type(value.literal) in (int, float) for value in self.values)

    @cached_property
    def is_size(self) -> bool:
        return self.is_numeric and self.values[0].literal > 0


@dataclass(frozen=True)
class Grid:
    settings: tuple[Axis, ...]
    """The axes other than the slice, which is the last of every point."""
    slices: Axis
    chips: tuple[Chip, ...]
    """One for each of the slices."""

    def __post_init__(self) -> None:
        if self.size > MOST_CANDIDATES:
            raise UsageError(
                f"the grid has {self.size:,} candidates, and a plan takes up to {MOST_CANDIDATES:,}. "
                "Give a range a larger step, as in batch=8:4096:8."
            )

    @property
    def axes(self) -> tuple[Axis, ...]:
        return *self.settings, self.slices

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def batch_axis(self) -> int | None:
        """Along which time and memory are taken to be nearly linear: the batch, or else the size with most values."""
        sizes = [index for index, axis in enumerate(self.settings) if axis.is_size and len(axis.values) > 1]
        return max(sizes, key=lambda index: (names_batch(self.axes[index].name), self.shape[index]), default=None)

    def points(self) -> Iterator[Point]:
        return itertools.product(*map(range, self.shape))

    def values_at(self, point: Point) -> dict[str, Value]:
        return {axis.name: axis.values[index] for axis, index in zip(self.axes, point)}

    def line_of(self, point: Point) -> Point:
        """Equal for the candidates that differ only in their batch."""
        return tuple(0 if axis == self.batch_axis else index for axis, index in enumerate(point))

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Those that differ in one setting: the next numbers and slices either way, and every other choice."""
        for axis in sorted(range(len(point)), key=lambda axis: axis != self.batch_axis):
            for index in self._next_to(axis, point[axis]):
                yield (*point[:axis], index, *point[axis + 1 :])

    def _next_to(self, axis: int, index: int) -> list[int]:
        others = [other for other in range(self.shape[axis]) if other != index]
        if axis < len(self.settings):
            return (
                [other for other in reversed(others) if abs(other - index) == 1]
                if self.axes[axis].is_numeric
                else others
            )
        own = self.chips[index]

        def side(other: int) -> tuple[str, str, bool]:
            chip = self.chips[other]
            return chip.name, str(chip.file), chip.name == own.name and chip.devices > own.devices

        def distance(other: int) -> float:
            return abs(math.log(chips_in(self.chips[other]) / chips_in(own)))

        return [min(group, key=distance) for _, group in itertools.groupby(sorted(others, key=side), side)]


def chips_in(chip: Chip, devices: int = 0) -> int:
    return math.ceil((devices or chip.devices) / devices_per_chip(chip.name))


def names_batch(name: str) -> bool:
    return bool(_BATCH.search(name)) and not _NOT_A_SIZE.search(name)


def is_per_device(name: str) -> bool:
    return bool(_PER_DEVICE.search(name))


def sizes_axis(name: str, sizes: Sequence[float]) -> Axis:
    return Axis(name, tuple(Value(str(size), size) for size in sorted(set(sizes))))


def parse_axes(texts: Sequence[str]) -> list[Axis]:
    axes = list(map(_parse_axis, texts))
    names = [axis.name for axis in axes]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"--vary names {twice} twice. List all its values in one, as in {twice}=A,B,C.")
    return axes


def _parse_axis(text: str) -> Axis:
    name, equals, listed = (part.strip() for part in text.partition("="))
    if not equals or not re.fullmatch(NAME, name):
        raise UsageError(f"--vary {text!r} does not start with a name and =. {_USAGE}")
    values = [value for item in _items(listed) for value in _values_of(name, item)]
    if not values:
        raise UsageError(f"--vary {text!r} has no values. {_USAGE}")
    axis = Axis(name, tuple({repr(value.literal): value for value in values}.values()))
    return (
        Axis(name, tuple(sorted({v.literal: v for v in values}.values(), key=lambda v: v.literal)))
        if axis.is_numeric
        else axis
    )


def _items(text: str) -> Iterator[str]:
    """A comma inside brackets or quotes is part of its value."""
    depth, start = 0, 0
    for mark in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", text + ","):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and not depth:
            yield from filter(None, [text[start : mark.start()].strip()])
            start = mark.end()
    if depth:
        raise UsageError(f"--vary has a bracket with no partner in {text!r}. Close it, or quote the value.")


def _values_of(name: str, item: str) -> list[Value]:
    if name == TPU:
        return [Value(item, item)]
    if ends := _RANGE.fullmatch(item):
        return _range(name, *(Decimal(end or 1) for end in ends.groups()))
    if ":" in item and re.match(rf"({_NUMBER})?:", item):
        raise UsageError(f"--vary {name}={item} is no range of numbers. {_USAGE}")
    if re.fullmatch(_NUMBER, item):
        return [Value(item, int(item) if item.lstrip("+-").isdecimal() else float(item))]
    if item[0] in "([{'\"":
        try:
            literal = ast.literal_eval(item)
        except (ValueError, SyntaxError, TypeError):
            literal = item
        return [Value(literal if isinstance(literal, str) else item, literal)]
    return [Value(item, _CONSTANTS.get(item, item))]


def _range(name: str, low: Decimal, high: Decimal, step: Decimal) -> list[Value]:
    """With both ends. Decimals keep `0.1:0.3:0.1` exact."""
    if step <= 0 or low > high:
        raise UsageError(f"the range of --vary {name} must rise, by a step above 0. {_USAGE}")
    if (count := int((high - low) / step) + 1) > MOST_CANDIDATES:
        raise UsageError(f"--vary {name} has {count:,} values. Give its range a larger step, as in 8:4096:8.")
    kind = int if low == low.to_integral() and step == step.to_integral() else float
    return [Value(str(number), number) for number in (kind(low + step * index) for index in range(count))]
