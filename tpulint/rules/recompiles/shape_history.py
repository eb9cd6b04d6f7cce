"""Tells what lies behind the shapes that one site was called with: a short last batch, growth, or buckets."""

from collections import Counter
from functools import cached_property
from itertools import pairwise

from tpulint.base.arithmetic import is_bucket
from tpulint.rules.recompiles.buckets import Rounding, Shapes, round_calls
from tpulint.rules.recompiles.causes import Recompiles


class ShapeHistory:
    def __init__(self, recompiles: Recompiles) -> None:
        self._recompiles = recompiles
        self._shapes: dict[int, Shapes] = {
            each.id: tuple(argument.shape for argument in each.arguments) for each in recompiles.compiles
        }
        self.distinct = list(dict.fromkeys(self._shapes.values()))

    @cached_property
    def axes(self) -> list[tuple[int, int]]:
        """Each an argument's position and an axis whose size changes. Empty if a rank changes."""
        if len({tuple(map(len, shapes)) for shapes in self.distinct}) > 1:
            return []
        every = ((at, axis) for at, shape in enumerate(self.distinct[0]) for axis in range(len(shape)))
        return [axis for axis in every if len(set(self.sizes(axis))) > 1]

    def sizes(self, axis: tuple[int, int]) -> list[int]:
        """In order of appearance, one for each distinct call."""
        return [shapes[axis[0]][axis[1]] for shapes in self.distinct]

    def is_bucketed(self, most: float) -> bool:
        """An axis that is not itself in buckets may follow one that is, as a length plus one does."""
        aligned = [self.sizes(axis) for axis in self.axes if all(map(is_bucket, self.sizes(axis)))]
        return len(set(zip(*aligned))) == len(self.distinct) <= most

    @cached_property
    def short_batch(self) -> tuple[int, int] | None:
        """The rows of a full batch and of the first short one, if short ones only ever end a run of full ones."""
        series = {tuple(self.sizes(axis)) for axis in self.axes}
        if len(series) != 1:
            return None
        (sizes,) = series
        runs = [(self._shapes[used], count) for used, count in self._recompiles.calls.runs if used in self._shapes]
        epochs, full = [0], self.distinct[0]
        for shapes, count in runs:
            if shapes == full:
                epochs[-1] += count
            elif count > 1 or not epochs[-1]:
                return None
            else:
                epochs.append(0)
        is_regular = len(sizes) == 2 and len(set(epochs[:-1])) == 1 and epochs[-1] <= epochs[0]
        is_batch = any(axis == self._recompiles.calls.site.batch_axis for _, axis in self.axes)
        is_odd = not all(map(is_bucket, sizes))
        is_short = (is_regular or is_odd) if is_batch else (is_regular and is_odd and epochs[0] > 1)
        return (sizes[0], sizes[1]) if is_short and sizes[0] == max(sizes) else None

    @property
    def grows(self) -> bool:
        steps = ({b - a for a, b in pairwise(self.sizes(axis))} for axis in self.axes)
        return len(self.distinct) > 2 and bool(self.axes) and all(len(each) == 1 and min(each) > 0 for each in steps)

    def roundings(self) -> list[Rounding]:
        calls: Counter[Shapes] = Counter()
        uses = self._recompiles.uses
        for used, shapes in self._shapes.items():
            calls[shapes] += uses[used]
        return round_calls(calls, self.axes) if self.axes else []
