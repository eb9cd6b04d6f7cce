"""Seeded cost surfaces that stand for real programs, on which the search can be set against a sweep at no cost."""

import functools
import math
import random
from collections.abc import Callable
from typing import NamedTuple

from tpulint.commands.plan.aim import Aim, Rejection, Sample
from tpulint.commands.plan.grid import Axis, Grid, Value, chips_in, sizes_axis
from tpulint.commands.plan.search import search
from tpulint.hardware.chips import published_chip
from tpulint.hardware.prices import price_of

SLICES = ["v5e-4", "v5e-8", "v5e-16", "v5e-64", "v6e-4", "v6e-8", "v6e-32", "v5p-8", "v5p-16", "v5p-64"]
LEVELS = {
    "small": [(), (2,), (3,), (2, 2), (4,), (3, 2)],
    "large": [(), (2,), (4,), (5,), (2, 2), (4, 3), (5, 4), (3, 2, 2), (4, 3, 2)],
}
"""How many values each categorical axis has."""


class Surface(NamedTuple):
    grid: Grid
    aim: Aim
    outcome: Callable

    def search(self, **options):
        """With every candidate that it asked for."""
        asked = []

        def evaluate(points):
            asked.extend(points)
            return [(point, self.outcome(point)) for point in points]

        prices = [price_of(chip, {}).dollars_per_hour for chip in self.grid.chips]
        return search(self.grid, self.aim, prices, evaluate, **options), asked

    def best_of(self, outcomes):
        samples = [each for each in outcomes if isinstance(each, Sample)]
        return min(samples, key=self.aim.rank, default=None)

    def shortfall(self, found):
        """Of the search's best score, from the sweep's. It is 1 if only the sweep finds one within the limits."""
        best, own = self.best_of(map(self.outcome, self.grid.points())), self.best_of(found.outcomes.values())
        if not best or self.aim.overruns(best):
            return 0
        return 1 if not own or self.aim.overruns(own) else 1 - self.aim.score(own) / self.aim.score(best)


def surface(seed, size):
    """About `size` candidates, with padding steps, rejected values, and choices that trade time for memory."""
    rng = random.Random(f"{seed} {size}")
    levels = rng.choice(LEVELS["large" if size > 100 else "small"])
    slices = rng.sample(SLICES, rng.choice([1, 1, 2, 3] if size > 100 else [1, 1, 2]))
    chips = tuple(map(published_chip, slices))
    count, is_per_device = max(3, size // math.prod(levels) // len(chips)), rng.random() < 0.3
    step = rng.choice([1, 1, 2, 8]) * (1 if is_per_device else rng.choice([1, 4, 8]))
    doubles = count <= 10 and rng.random() < 0.5
    batches = [step * (2**index if doubles else index + 1) for index in range(count)]
    choices = [Axis(f"choice{n}", tuple(Value(c, c) for c in "abcde"[:each])) for n, each in enumerate(levels)]
    # A choice may be a number too: a mesh axis, or microbatches, of which each brings its own examples.
    numbered = rng.choice(["", "", "tensor", "accumulation"]) if levels else ""
    if numbered:
        choices[0] = sizes_axis(numbered, [2**power for power in range(levels[0])])
    batch_axis = sizes_axis("per_device_batch" if is_per_device else "batch", batches)
    grid = Grid((batch_axis, *choices), Axis("tpu", tuple(Value(name, name) for name in slices)), chips)

    typical = batches[-1] / (1 if is_per_device else chips[0].devices)
    tile, padded_share = rng.choice([1, 1, 8, 8, 128]), rng.uniform(0.2, 1)
    overhead, fills_at = typical * 10 ** rng.uniform(-2.5, 0), typical * 10 ** rng.uniform(-1, 0.3)
    weights, is_sharded = rng.uniform(0.02, 0.6), rng.random() < 0.5
    multiple = rng.choice(["none", "devices", "devices", 3, 4])
    spills_at = typical * rng.uniform(0.1, 1) if rng.random() < 0.2 else math.inf
    dead = {(0, rng.randrange(levels[0]), 1, rng.randrange(levels[1]))} if len(levels) > 1 else set()

    @functools.cache
    def effect(*key):
        """Factors on the time for an example, the fixed time, and the activations. What saves memory costs time."""
        own = random.Random(f"{seed} {key}")
        saving = own.random()
        return math.exp(0.3 * saving + own.gauss(0, 0.08)), math.exp(own.gauss(0, 0.4)), math.exp(-2 * saving)

    @functools.cache
    def outcome(point):
        batch, chip, picks = batches[point[0]], chips[point[-1]], point[1:-1]
        examples = batch * chip.devices if is_per_device else batch
        if any(picks[a] == first and picks[b] == second for a, first, b, second in dead):
            return Rejection("these two choices do not go together")
        if examples % {"none": 1, "devices": chip.devices}.get(multiple, multiple):
            return Rejection("the mesh does not divide the batch")
        own = math.ceil(examples / chip.devices)
        padded = padded_share * math.ceil(own / tile) * tile + (1 - padded_share) * own
        each, fixed, kept = (math.prod(f) for f in zip((1, 1, 1), *(effect(*pick) for pick in enumerate(picks))))
        each *= effect(chip.name)[0] * effect(point[1:])[0] ** 0.2 * (1.15 if own > spills_at else 1)
        noise = 1 + random.Random(f"{seed} {point}").gauss(0, 0.002)
        seconds = (overhead * fixed * chip.devices**0.3 + padded * each) * noise * 1e12 / chip.bf16_flops
        hbm = chips[0].usable_hbm_bytes
        state = weights * hbm * (chips[0].devices / chip.devices if is_sharded else 1)
        activations = (1 - weights) * hbm * kept * math.e ** len(levels) * padded / fills_at
        # At a small batch the peak is in the optimizer's update.
        needed = state + max(activations, 0.3 * state)
        activations *= activations > 0.3 * state
        price = price_of(chip, {}).dollars_per_hour
        if numbered == "accumulation":
            seconds, examples = seconds * 2 ** picks[0], examples * 2 ** picks[0]
        return Sample(seconds, examples, examples, needed, activations, chip.usable_hbm_bytes, chips_in(chip), price)

    samples = [each for each in map(outcome, grid.points()) if isinstance(each, Sample)]
    limits = {}
    if samples and rng.random() < 0.3:
        some = rng.choice(samples)
        exact = {"least_batch": some.examples, "most_batch": some.examples}
        limits = rng.choice([{"most_seconds": some.seconds * 1.01}, {"most_batch": some.examples}, exact])
    return Surface(grid, Aim(rng.choice(["cost", "speed"]), rng.choice([0, 0, 0.1]), **limits), outcome)
