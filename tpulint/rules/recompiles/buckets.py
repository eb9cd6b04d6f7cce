"""Trades compiles against padding for a dimension that varies."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.hardware.chips import LANES


class Buckets(NamedTuple):
    sizes: tuple[int, ...]
    padding: float
    """The share of the padded elements that is padding, if every size is as likely."""


def compile_count(dimensions: Iterable[Sequence[int]]) -> int:
    return math.prod(len(sizes) for sizes in dimensions)


def share_out(compiles: int, dimensions: int) -> int:
    """How many buckets each of several dimensions may have, since their counts multiply."""
    return max(1, int(max(compiles, 1) ** (1 / dimensions) + 1e-9))


def propose_buckets(sizes: range, most: int) -> list[Buckets]:
    """Plans of at most `most` buckets: the one that pads least, then multiples of 128 and powers of two."""
    steps = [8 << shift for shift in range(max(1, sizes[-1].bit_length() - 2))]
    even = {step: range(round_up(sizes[0], step), round_up(sizes[-1], step) + 1, step) for step in [*steps, LANES]}
    powers = [1 << shift for shift in range((sizes[0] - 1).bit_length(), (sizes[-1] - 1).bit_length() + 1)]
    fitting = {step: _plan(sizes, buckets) for step, buckets in even.items() if len(buckets) <= most}
    doubling = _plan(sizes, powers[-most:])
    best = min([*fitting.values(), doubling], key=lambda plan: (plan.padding, len(plan.sizes)))
    others = [
        plan
        for plan in (fitting.get(LANES), doubling)
        if plan and len(plan.sizes) < len(best.sizes) and plan.padding < 0.5
    ]
    return list(dict.fromkeys([best, *others]))


def _plan(sizes: range, buckets: Sequence[int]) -> Buckets:
    used, padded, covered = [], 0, 0
    for bucket in buckets:
        fit = len(range(sizes.start, min(bucket, sizes[-1]) + 1, sizes.step))
        if fit > covered:
            used.append(bucket)
            padded += bucket * (fit - covered)
            covered = fit
    return Buckets(tuple(used), 1 - len(sizes) * (sizes[0] + sizes[-1]) / 2 / padded)


Shapes = tuple[tuple[int, ...], ...]
_ROUNDINGS: dict[str, Callable[[int], int]] = {
    "multiples of 16": lambda size: round_up(size, 16),
    "multiples of 128": lambda size: round_up(size, LANES),
    "powers of two": lambda size: 1 << max(size - 1, 0).bit_length(),
}


class Rounding(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    compiles: int
    padding: float
    """The share of the padded elements that is padding, over the calls that were seen."""


def round_calls(calls: Mapping[Shapes, int], axes: Sequence[tuple[int, int]]) -> list[Rounding]:
    """Ways to pad `axes`, each an argument's position and its axis, that save compiles. The least padding is first."""
    largest = {(at, axis): max(shapes[at][axis] for shapes in calls) for at, axis in axes}
    arguments = {at for at, _ in axes}

    def elements(shapes: Shapes) -> int:
        return sum(math.prod(shapes[at]) for at in arguments)

    def plan(name: str, pad: Callable[[int], int] | None) -> Rounding:
        def padded(at: int, axis: int, size: int) -> int:
            return size if (at, axis) not in largest else pad(size) if pad else largest[at, axis]

        after = {
            shapes: tuple(tuple(padded(at, *each) for each in enumerate(shape)) for at, shape in enumerate(shapes))
            for shapes in calls
        }
        useful = sum(elements(shapes) * count for shapes, count in calls.items())
        total = sum(elements(after[shapes]) * count for shapes, count in calls.items())
        sizes = sorted({shapes[at][axis] for shapes in after.values() for at, axis in axes})
        return Rounding(name, tuple(sizes), len(set(after.values())), 1 - useful / total if total else 0)

    plans = [*(plan(name, pad) for name, pad in _ROUNDINGS.items()), plan("the largest", None)]
    distinct = {(each.sizes, each.compiles): each for each in reversed(plans) if each.compiles < len(calls)}
    return sorted(distinct.values(), key=lambda each: each.padding)
