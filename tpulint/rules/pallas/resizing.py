"""A kernel as it would be with larger blocks, and the blocks that are priced best."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.timing.kernels import price_pallas
from tpulint.hardware.chips import Chip
from tpulint.ir.pallas import PallasKernel, Window
from tpulint.ir.program import Op, Tensor
from tpulint.rules.pallas.buffers import fits_in_vmem

_LARGEST_SIDE = 2048
_MOST_AXES = 3
_AS_GOOD = 1.05
"""Of the best time. Among those within it, the squarest blocks are the safest."""


class Resized(NamedTuple):
    kernel: PallasKernel
    seconds: float


def best_blocks(call: Op, kernel: PallasKernel, chip: Chip) -> Resized | None:
    """Of those that fit in VMEM."""
    growth = dict(itertools.islice(_growth_by_axis(kernel), _MOST_AXES))
    candidates = (_grown(kernel, dict(zip(growth, each))) for each in itertools.product(*growth.values()))
    fitting = (each for each in candidates if each.steps < kernel.steps and fits_in_vmem(call, each, chip))
    priced = [Resized(each, price_pallas(call, each, chip).seconds) for each in fitting]
    quickest = min((each.seconds for each in priced), default=0)
    good = (each for each in priced if each.seconds <= _AS_GOOD * quickest)
    return min(good, key=lambda each: (_longest_side(each.kernel), each.seconds), default=None)


def _longest_side(kernel: PallasKernel) -> int:
    return max((side for window in kernel.windows if not window.is_whole for side in window.shape), default=1)


def _grid_axes(window: Window, grid: tuple[int, ...]) -> list[int | None]:
    """An index map that skips masked blocks hides its axis, but the number of blocks gives it away."""
    stated = list(window.grid_axes or [None] * len(window.block))
    for place, (block, whole) in enumerate(zip(window.shape, window.whole)):
        if stated[place] is None and not window.stays and block < whole:
            alike = (axis for axis, steps in enumerate(grid) if steps == -(-whole // block) and axis not in stated)
            stated[place] = max(alike, default=None)
    return stated


def _growth_by_axis(kernel: PallasKernel) -> Iterator[tuple[int, list[int]]]:
    """The factors to try, innermost axis first. Where a block has one head or example, the body relies on that."""
    axes = [_grid_axes(window, kernel.grid) for window in kernel.windows]
    for axis in reversed(range(len(kernel.grid))):
        sides = [w.shape[own.index(axis)] for w, own in zip(kernel.windows, axes) if axis in own]
        if sides and max(sides) > 1:
            doublings = (2**n for n in range(_LARGEST_SIDE.bit_length()))
            factors = [f for f in doublings if kernel.grid[axis] % f == 0 and f * max(sides) <= _LARGEST_SIDE]
            yield axis, factors or [1]


def _grown(kernel: PallasKernel, factors: dict[int, int]) -> PallasKernel:
    """Its work is the same, in fewer and larger pieces."""
    sides: dict[int, list[int]] = {}
    windows = []
    for window in kernel.windows:
        axes = _grid_axes(window, kernel.grid)
        growth = [1 if axis is None else factors.get(axis, 1) for axis in axes]
        block = tuple(size and size * factor for size, factor in zip(window.block, growth))
        # A block is copied again whenever its index changes, so for each step of the axes outside its own too.
        innermost = max((axis for axis in axes if axis is not None), default=-1)
        fewer = math.prod(factor for axis, factor in factors.items() if axis <= innermost)
        windows.append(window._replace(block=block, moves=math.ceil(window.moves / fewer)))
    for axis, factor in factors.items():
        for window in kernel.windows:
            if axis in (axes := _grid_axes(window, kernel.grid)):
                sides.setdefault(window.shape[axes.index(axis)], []).append(factor)
                break

    def grown(tensor: Tensor) -> Tensor:
        """Nothing ties a value's axes to the grid's, so a size that could be a block's is taken to grow with it."""
        unused = {side: sorted(each) for side, each in sides.items()}
        return tensor._replace(shape=tuple(n * (unused[n].pop() if unused.get(n) else 1) for n in tensor.shape))

    def in_larger_pieces(op: Op, times: int) -> tuple[Op, int]:
        """A matmul keeps its shape and so its price, which errs on the slow side."""
        if "dimension_numbers" in op.params or not op.inputs:
            return op, times
        larger = op._replace(inputs=tuple(map(grown, op.inputs)), outputs=tuple(map(grown, op.outputs)))
        before, after = (max(tensor.size for tensor in each.inputs + each.outputs) for each in (op, larger))
        return larger, math.ceil(times * before / (after or 1))

    return kernel._replace(
        grid=tuple(steps // factors.get(axis, 1) for axis, steps in enumerate(kernel.grid)),
        windows=tuple(windows),
        scratch=tuple(each._replace(tensor=grown(each.tensor)) for each in kernel.scratch),
        work=tuple(in_larger_pieces(op, times) for op, times in kernel.work),
    )
