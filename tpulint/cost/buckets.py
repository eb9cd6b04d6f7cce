"""Trades compiles against padding for a dimension that varies."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tpulint.cost.chips import LANES
from tpulint.cost.layout import round_up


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
