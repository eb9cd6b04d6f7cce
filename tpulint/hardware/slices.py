"""Slices, as Google Cloud names them: how many JAX devices each has, and how its chips are wired."""

import math

from tpulint.base.errors import UsageError

_COUNTS_CHIPS = ("v4i", "v5e", "v6e")
_FLAT = {"v2": 256, "v3": 1024, "v4i": 4, "v5e": 256, "v6e": 256}
_CUBIC = {"v4": 4096, "v5p": 8960, "v7": 9216, "v7x": 9216}
"""The most chips in one slice."""
_TWO_DEVICES_A_CHIP = ("v2", "v3", "v7", "v7x", "v8i")
"""These have two TensorCores and no megacore mode."""
_CUBE = 4
_SMALL_CUBIC = {4: (2, 2, 1), 8: (2, 2, 2), 16: (2, 2, 4), 32: (2, 4, 4)}


def slice_shape(family: str, count: int) -> tuple[int, tuple[int, ...]]:
    """The JAX devices, and the chips along each axis."""
    if family not in _FLAT | _CUBIC:
        raise UsageError(f"tpulint knows no slices of {family}. Use {family} for one device.")
    per_chip, most = counted_per_chip(family), (_FLAT | _CUBIC)[family]
    chips, rest = divmod(count, per_chip)
    is_whole_cubes = family in _CUBIC and chips % _CUBE**3 == 0
    if rest or not 1 <= chips <= most or (chips & (chips - 1) and not is_whole_cubes):
        sizes = ", ".join(str(per_chip * 2**power) for power in range(2, most.bit_length()))
        unit = "chips" if per_chip == 1 else "cores"
        raise UsageError(f"there is no slice {family}-{count}. The number counts {unit}, as in {sizes}.")
    return chips * devices_per_chip(family), topology_of(family, chips)


def counted_per_chip(family: str) -> int:
    """What one chip adds to the number in a slice's name."""
    return 1 if family in _COUNTS_CHIPS else 2


def devices_per_chip(family: str) -> int:
    return 2 if family in _TWO_DEVICES_A_CHIP else 1


def torus_axes(family: str) -> int:
    return 2 if family in _FLAT else 3


def topology_of(family: str, chips: int) -> tuple[int, ...]:
    """As near to a square or a cube as the count allows."""
    if family not in _CUBIC:
        short = max(side for side in range(1, math.isqrt(chips) + 1) if chips % side == 0)
        return short, chips // short
    if chips % _CUBE**3:
        return _SMALL_CUBIC.get(chips, (chips, 1, 1))
    cubes = chips // _CUBE**3
    first = max(side for side in range(1, cubes + 1) if cubes % side == 0 and side**3 <= cubes)
    return tuple(sorted(_CUBE * side for side in (first, *topology_of("v5e", cubes // first))))


def wraps(family: str, topology: tuple[int, ...], side: int) -> bool:
    """Whether an axis of this length is a ring."""
    return all(each % _CUBE == 0 for each in topology) if family in _CUBIC else side >= 16
