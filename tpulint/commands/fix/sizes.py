"""The sizes to try in place of a misaligned one, as edits of the places that set it."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.commands.fix.edits import Edit
from tpulint.static.origins.sizes import SizeOrigin
from tpulint.static.origins.values import Number

_MOST_TRIES = 4
"""On each side. The nearest size may not suit the heads, or the groups."""


class Candidate(NamedTuple):
    size: int
    edits: tuple[Edit, ...]
    by: str = ""
    """What it changes, if that is not the size itself."""


def candidates(origin: SizeOrigin, width: int, *, wider: bool) -> Iterator[Candidate]:
    """Nearest first."""
    first = round_up(origin.size, width) if wider else origin.size // width * width
    sizes = range(first, 0, -width) if not wider else range(first, first + _MOST_TRIES * width, width)
    for place, size in enumerate(sizes[:_MOST_TRIES]):
        if place and not origin.size / 2 <= size <= origin.size * 2:
            return
        for number in origin.numbers if len(origin.places) == 1 else ():
            yield from _by_divisor(number, size)
        edits = [_edit(number, size, width, is_nearest=not place) for number in origin.numbers]
        if all(edits):
            yield Candidate(size, tuple(sorted(set(filter(None, edits)))))


def _by_divisor(number: Number, size: int) -> Iterator[Candidate]:
    """`width // heads` is changed by the count of heads."""
    if number.how == "FloorDiv" and not number.operands[1].how and number.operands[0].value % size == 0:
        whole, parts = number.operands
        count = int(whole.value // size)
        by = f"{parts.name or 'the divisor'} {parts.value:g} to {count}"
        yield Candidate(size, (Edit(parts.place, "replace", str(count)),), by)


def _edit(number: Number, size: int, width: int, *, is_nearest: bool) -> Edit | None:
    """An expression is rounded, so that it still follows what it is made from."""
    if not number.how:
        return Edit(number.place, "replace", str(size))
    if number.how == "join" or not is_nearest:
        return None
    old = "({old})" if number.how in ("Add", "Sub") else "{old}"
    rounded = f"{old} // {width} * {width}" if size < number.value else f"({{old}} + {width - 1}) // {width} * {width}"
    return Edit(number.place, "replace", rounded)
