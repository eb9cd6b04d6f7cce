"""The collectives that take an array from one layout to another."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.sharding.mesh import Layout, Part, Parts


class Move(NamedTuple):
    primitive: str
    parts: Parts
    """What it communicates over."""
    layout: Layout
    """Afterwards."""


def _places(layout: Layout) -> dict[Part, int]:
    return {part: axis for axis, parts in enumerate(layout) for part in parts}


def moves(layout: Layout, wanted: Layout, unreduced: Parts = ()) -> Iterator[Move]:
    """Over the `unreduced` parts, each device holds one term of a sum."""
    have, want = _places(layout), _places(wanted)

    def move(primitive: str, parts: list[Part]) -> Iterator[Move]:
        for part in parts:
            if part in want:
                have[part] = want[part]
            else:
                have.pop(part, None)
        if parts:
            after = tuple(tuple(part for part in have if have[part] == axis) for axis in range(len(layout)))
            yield Move(primitive, tuple(parts), after)

    gone = [part for part in have if part not in want]
    new = [part for part in want if part not in have and part not in unreduced]
    if gone and sorted((have[p], p.size) for p in gone) == sorted((want[p], p.size) for p in new):
        # The same shards, on other devices.
        yield from (each._replace(parts=tuple(gone)) for each in move("ppermute", gone + new))
        gone, new = [], []
    yield from move("dynamic_slice", new)
    yield from move("reduce_scatter", [part for part in unreduced if part in want])
    yield from move("psum", [part for part in unreduced if part not in want])
    yield from move("all_to_all", [part for part in have if want.get(part, have[part]) != have[part]])
    yield from move("all_gather", gone)
