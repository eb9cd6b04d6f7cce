"""Tells the reshapes that only rename memory from those that copy it."""

from collections.abc import Iterator

from tpulint.cost.chips import LANES
from tpulint.graph import Op


def _minor_axes(before: tuple[int, ...], after: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """For each run of axes that a reshape splits or merges, last run first: its minor length on each side."""
    old, new = ([size for size in shape if size > 1] for shape in (before, after))
    while old and new:
        left, right = old.pop(), new.pop()
        yield left, right
        while left != right:
            if left < right:
                left *= old.pop()
            else:
                right *= new.pop()


def reshape_copies(op: Op) -> bool:
    """A reshape is free if some axis can stay in the lanes: the last one, or a long one that XLA moves there."""
    before, after = op.inputs[0], op.outputs[0]
    if before.size <= 1:
        return False
    for index, (old, new) in enumerate(_minor_axes(before.shape, after.shape)):
        if old % LANES == new % LANES == 0 or (old == new and (index == 0 or old >= LANES)):
            return False
    return True


def moves_lanes(op: Op) -> bool:
    """Whether a transpose changes which axis is last."""
    shape = op.inputs[0].shape
    order = [axis for axis in op.params["permutation"] if shape[axis] > 1]
    return bool(order) and order[-1] != max(order)
