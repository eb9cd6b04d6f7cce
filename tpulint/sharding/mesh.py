"""Mesh axes as their prime factors, so that a reshape can spread one axis over several dimensions."""

import math
from collections.abc import Container, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from tpulint.ir.program import MeshAxis, Spec


class Part(NamedTuple):
    axis: MeshAxis
    place: int
    size: int


Parts = tuple[Part, ...]
Layout = tuple[Parts, ...]
"""For each dimension of an array, what it is split over, from the major part to the minor."""


def _primes(number: int) -> Iterator[int]:
    for prime in range(2, number + 1):
        while number % prime == 0:
            number //= prime
            yield prime


@cache
def parts_of(axes: tuple[MeshAxis, ...]) -> Parts:
    return tuple(Part(axis, place, size) for axis in axes for place, size in enumerate(_primes(axis.size)))


def layout_of(spec: Spec) -> Layout:
    return tuple(parts_of(axes or ()) for axes in spec)


def ways(parts: Iterable[Part]) -> int:
    return math.prod(part.size for part in parts)


def axes_of(parts: Iterable[Part]) -> tuple[MeshAxis, ...]:
    """Each with the size of those of its parts that are here."""
    sizes: dict[str, int] = {}
    for part in parts:
        sizes[part.axis.name] = sizes.get(part.axis.name, 1) * part.size
    return tuple(MeshAxis(*item) for item in sizes.items())


def shard_shape(shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    return tuple(-(-size // ways(parts)) if parts else size for size, parts in zip(shape, layout))


def free_prefix(parts: Parts, taken: Container[Part]) -> Parts:
    return parts[: next((index for index, part in enumerate(parts) if part in taken), len(parts))]


def common_prefix(ours: Parts, theirs: Parts) -> Parts:
    return ours[: next((index for index, pair in enumerate(zip(ours, theirs)) if pair[0] != pair[1]), len(theirs))]
