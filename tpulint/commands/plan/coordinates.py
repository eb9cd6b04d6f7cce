"""A grid as arrays with an entry for each candidate."""

from collections.abc import Iterable

import numpy as np

from tpulint.commands.plan.grid import Axis, Grid, Point
from tpulint.commands.plan.regression import Floats, Rows, rough

_OCTAVES = 2
"""Sizes this many doublings apart have little in common."""
_FAR = 100.0
"""Between two choices that have no order."""


class Coordinates:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.count = grid, grid.size
        self.indices = np.indices(grid.shape).reshape(len(grid.shape), -1)
        """For each axis, each candidate's index on it."""
        self.devices = self.by_slice(chip.devices for chip in grid.chips)
        self.sizes = {
            number: np.array([value.literal for value in axis.values], float)[self.indices[number]]
            for number, axis in enumerate(grid.settings)
            if axis.is_size and len(axis.values) > 1
        }
        """By axis."""
        along = grid.batch_axis
        self.batch = np.ones(self.count) if along is None else self.sizes[along]
        starts = [indices * (axis != along) for axis, indices in enumerate(self.indices)]
        self.line = np.ravel_multi_index(starts, grid.shape)
        """Equal for the candidates that differ only in their batch."""
        kinds = [(chip.name, chip.file) for chip in grid.chips]
        others = ((number, axis) for number, axis in enumerate(grid.settings) if number != along)
        places = [self._places(number, axis) for number, axis in others]
        places += [self.by_slice(map(kinds.index, kinds)) * _FAR, np.log2(self.devices) / _OCTAVES]
        self._settings = [each for each in places if np.ptp(each)]

    def _places(self, number: int, axis: Axis) -> Floats:
        if number in self.sizes:
            return np.asarray(np.log2(self.sizes[number]) / _OCTAVES)
        return np.asarray(self.indices[number] * (1.0 if axis.is_numeric else _FAR))

    def by_slice(self, values: Iterable[float]) -> Floats:
        return np.asarray(np.array(list(values), float)[self.indices[-1]])

    def rows(self, points: Iterable[Point]) -> Rows:
        return np.array([np.ravel_multi_index(point, self.grid.shape) for point in points], int)

    def point(self, row: int) -> Point:
        return tuple(self.indices[:, row].tolist())

    def likeness(self, some: Rows, others: Rows) -> tuple[Floats, Floats]:
        """In all but the batch: how many settings they share, and how near they are to sharing all, from 0 to 1."""
        shape = np.broadcast_shapes(some.shape, others.shape)
        shared, whole = np.zeros(shape), np.ones(shape)
        for places in self._settings:
            alike = rough(places[some] - places[others])
            shared, whole = shared + alike, whole * (1 + alike) / 2
        return shared, whole
