"""Estimates the time and memory of the candidates that were not traced, from those that were."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tpulint.commands.plan.aim import Sample
from tpulint.commands.plan.coordinates import Coordinates
from tpulint.commands.plan.grid import Point, chips_in, is_per_device, names_batch
from tpulint.commands.plan.regression import Estimate, Floats, Rows, regress, rough, smooth

_TILES = (1, 8, 16, 128, 256)
"""A device's batch may be padded to a multiple of any of these."""
_PADDING_COST = 0.1
"""The share of the time that is first taken to grow with each padding."""
_BENDS = 8
_NO_SHARE = 1e-12


class Forecast:
    """Every figure has an entry for each candidate of the grid."""

    def __init__(self, space: Coordinates, samples: Mapping[Point, Sample], prices: Sequence[float | None]) -> None:
        """`prices` has the dollars for an hour of each slice."""
        self._space, self._known, self._samples = space, space.rows(samples), list(samples.values())
        self.is_visited = np.isin(space.line, space.line[self._known])
        """A candidate that differs only in its batch was traced."""
        # With a bare chip, the code decides how many devices it takes.
        seen, chips = {point[-1]: sample for point, sample in samples.items()}, space.grid.chips
        self.chips = [seen[n].chips if n in seen else chips_in(chip) for n, chip in enumerate(chips)]
        self.prices = [seen[n].dollars_per_hour if n in seen else price for n, price in enumerate(prices)]
        self.hbm_bytes = space.by_slice(chip.usable_hbm_bytes for chip in chips)
        self.examples, is_batch = self._counts(self._figure("examples"))
        self.work, _ = self._counts(self._figure("work"))
        self._share = self.examples / space.devices
        self._size = self._share if is_batch else space.batch
        self._octaves = np.log2(self._size) * (space.grid.batch_axis is not None)
        self._is_batch = is_batch
        self.log_rate = self._log_rate()
        """Of the work in a second."""
        self.log_bytes = self._log_bytes()
        """Of the HBM that one device needs."""
        self.log_host_share = self._log_host_share()

    def _figure(self, name: str) -> Floats:
        return np.array([getattr(sample, name) or 1 for sample in self._samples], float)

    def _counts(self, known: Floats) -> tuple[Floats, bool]:
        """A count is a product of whole powers of the sizes. Also gives whether it grows along the batch's axis."""
        space, settings = self._space, self._space.grid.settings
        logs = np.log([*space.sizes.values(), space.devices]).T
        batches = [settings[axis].name for axis in space.sizes if names_batch(settings[axis].name)]
        expected = [axis == space.grid.batch_axis for axis in space.sizes] + [any(map(is_per_device, batches))]
        powers = np.array(expected, float)
        seen, rest = logs[self._known], np.log(known) - logs[self._known] @ powers
        powers += np.linalg.lstsq(seen - seen.mean(0), rest - rest.mean(), rcond=1e-6)[0].round()
        # Anything else that changes the count shows in the candidates that are most alike.
        nearest = space.likeness(np.arange(space.count)[:, None], self._known)[1].argmax(1)
        counts = known[nearest] * np.exp((logs - seen[nearest]) @ powers)
        counts = np.where(np.abs(counts - counts.round()) < 1e-9 * counts, counts.round(), counts)
        counts[self._known] = known
        return counts, dict(zip(space.sizes, powers)).get(space.grid.batch_axis or 0, 0) > 0

    def _log_rate(self) -> Estimate:
        """A time of `a + b * batch` is a rate that bends once and levels off. Padding cuts notches into that."""
        space, octaves = self._space, self._octaves
        bends = np.linspace(octaves.min() - 1, octaves.max() + 1, _BENDS)
        overheads = np.log1p(np.exp2(bends - octaves[:, None]))
        paddings = np.log([np.ceil(self._size / tile) * tile / self._size for tile in _TILES]).T
        paddings *= space.grid.batch_axis is not None
        shapes = np.hstack([overheads * 0.15, paddings * 0.15])
        roughness = 0.035 if self._is_batch else 0.2

        def kernel(some: Rows, others: Rows) -> Floats:
            (shared, whole), apart = space.likeness(some, others), octaves[some] - octaves[others]
            curve = np.einsum("...i,...i", shapes[some], shapes[others])
            curve += 0.1**2 * smooth(apart / 3) + roughness**2 * rough(apart / 2)
            levels = 4 + 0.3**2 * shared + 0.2**2 * whole
            return np.asarray(levels + curve * (0.5 + 0.5 * whole) + 0.003**2 * (some == others))

        peak = np.log(space.by_slice(chip.bf16_flops * chip.devices for chip in space.grid.chips))
        expected = peak - _PADDING_COST * paddings.sum(1) / 2
        rates = np.log(self._figure("work") / self._figure("seconds"))
        rest = regress(kernel, space.count, self._known, rates - expected[self._known])
        return Estimate(expected + rest.mean, rest.deviation)

    def _log_bytes(self) -> Estimate:
        """Linear between the traced batches of a line. With fewer than two, the activations grow with the batch."""
        space, known, needed = self._space, self._known, self._figure("needed_bytes")
        floor = 1e-3 * needed
        activations = np.maximum(self._figure("activation_bytes"), floor)
        octaves, devices = self._octaves, np.log(space.devices)

        def kernel(some: Rows, others: Rows) -> Floats:
            shared, whole = space.likeness(some, others)
            curve = (0.15 if self._is_batch else 1) ** 2 * smooth((octaves[some] - octaves[others]) / 3) * whole
            sharding = 0.5**2 * devices[some] * devices[others]
            return np.asarray(4 + 0.7**2 * shared + 0.3**2 * whole + sharding + curve + 0.02**2 * (some == others))

        fixed = regress(kernel, space.count, known, np.log(np.maximum(needed - activations, floor)))
        each = regress(kernel, space.count, known, np.log(activations / self._share[known]))
        parts = np.exp(fixed.mean), np.exp(each.mean) * self._share
        mean = parts[0] + parts[1]
        deviation = np.hypot(parts[0] * fixed.deviation, parts[1] * each.deviation) / mean
        for rows, batches, sizes in self._lines(needed):
            if len(batches) > 1:
                mean[rows], deviation[rows] = _linear(space.batch[rows], batches, sizes)
        return Estimate(np.log(mean), deviation)

    def _log_host_share(self) -> Estimate:
        """Nothing is taken to be offloaded until a trace of the line shows it."""
        batch, shares = self._space.batch, np.array([max(sample.host_share, _NO_SHARE) for sample in self._samples])
        mean, deviation = np.full(len(batch), _NO_SHARE), np.full(len(batch), 1e-9)
        for rows, batches, sizes in self._lines(shares):
            if sizes.max() == _NO_SHARE:
                continue
            if len(batches) > 1:
                mean[rows], deviation[rows] = _linear(batch[rows], batches, sizes)
            else:
                growth = batch[rows] / batches[0]
                mean[rows], deviation[rows] = sizes[0] * growth, 0.01 + 0.3 * np.abs(np.log(growth))
        return Estimate(np.log(mean), deviation)

    def _lines(self, figures: Floats) -> Iterator[tuple[Rows, Floats, Floats]]:
        """For each line with a trace: its candidates, its traced batches in order, and their figures."""
        lines, batches = self._space.line[self._known], self._space.batch[self._known]
        for line in np.unique(lines):
            own = sorted(np.flatnonzero(lines == line), key=batches.__getitem__)
            yield np.flatnonzero(self._space.line == line), batches[own], figures[own]

    def sample_at(self, row: int) -> Sample:
        slice_index = self._space.indices[-1, row]
        return Sample(
            seconds=float(self.work[row]) / math.exp(self.log_rate.mean[row]),
            examples=round(self.examples[row]) if self._samples[0].examples else None,
            work=float(self.work[row]),
            needed_bytes=math.exp(self.log_bytes.mean[row]),
            activation_bytes=0,
            hbm_bytes=float(self.hbm_bytes[row]),
            chips=self.chips[slice_index],
            dollars_per_hour=self.prices[slice_index],
            host_share=math.exp(self.log_host_share.mean[row]),
        )


def _linear(batches: Floats, known: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Through the two nearest. The relative error grows with the distance, since the peak may move to another op."""
    right = np.clip(np.searchsorted(known, batches), 1, len(known) - 1)
    left = right - 1
    slope = (sizes[right] - sizes[left]) / (known[right] - known[left])
    nearest = np.where(batches - known[left] < known[right] - batches, left, right)
    # Padding can make two near batches look flat, or steep.
    is_far = np.abs(batches - known[nearest]) > 2 * (known[right] - known[left])
    slope = np.where(is_far, (sizes[-1] - sizes[0]) / (known[-1] - known[0]), slope)
    mean = np.maximum(
        sizes[nearest] + slope * (batches - known[nearest]), sizes.min() * np.minimum(1, batches / known[0])
    )
    return mean, 0.003 + 0.15 * np.abs(np.log(mean / sizes[nearest])) + 0.02 * np.abs(np.log(batches / known[nearest]))
