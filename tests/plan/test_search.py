"""The search against a sweep, on surfaces that take no tracing."""

import itertools
import runpy
from pathlib import Path

import pytest

from tpulint.commands.plan.aim import Aim, Rejection, Sample
from tpulint.commands.plan.grid import Grid, parse_axes
from tpulint.commands.plan.search import search
from tpulint.commands.plan.slices import slices_to_search

SURFACES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/plan/surfaces.py"))
surface, Surface = SURFACES["surface"], SURFACES["Surface"]
GIB = 2**30


def made_of(varied, outcome, tpu="v5e-8", **aim):
    grid = Grid(tuple(parse_axes(varied)), *slices_to_search(tpu.split(","), 4096, every_size=False))

    def at(point):
        return outcome(**{name: value.literal for name, value in grid.values_at(point).items()})

    return Surface(grid, Aim(**aim), at)


def step(examples, seconds, gib):
    return Sample(seconds, examples, examples, gib * GIB, max(0, gib - 1) * GIB, 15.75 * GIB, 8, 9.6)


def linear(batch, tpu):
    return step(batch, 0.05 + batch * 1e-3, 1 + batch / 20)


def best_in(case, found):
    return case.best_of(found.outcomes.values())


@pytest.mark.parametrize(("size", "seeds", "misses"), [(24, 30, 0), (60, 20, 0), (500, 12, 1)])
def test_it_comes_within_a_hundredth_of_a_sweep_in_at_most_40_traces(size, seeds, misses):
    shortfalls = []
    for case in (surface(seed, size) for seed in range(seeds)):
        found, asked = case.search()
        assert len(set(asked)) == len(asked) <= 40
        assert found.outcomes == {point: case.outcome(point) for point in asked}
        shortfalls.append(case.shortfall(found))
    assert sum(shortfall > 0.01 for shortfall in shortfalls) <= misses
    assert max(shortfalls) < 0.1


def test_no_estimate_is_shown_as_better_than_the_winner_and_most_are_right():
    pairs = []
    for case in (surface(seed, 60) for seed in range(100, 120)):
        found, _ = case.search()
        best = best_in(case, found)
        assert all(
            case.aim.rank(each) >= case.aim.rank(best)
            for each in found.estimates.values()
            if not case.aim.overruns(each)
        )
        pairs += [(each, case.outcome(point), case.aim) for point, each in found.estimates.items()]
    right = [
        isinstance(real, Sample) and ("memory" in aim.overruns(real)) == ("memory" in aim.overruns(guess))
        for guess, real, aim in pairs
    ]
    assert len(right) > 200
    assert sum(right) > 0.97 * len(right)


def test_a_linear_cost_takes_few_traces_to_reach_the_largest_batch_that_fits():
    case = made_of(["batch=1:500"], linear)
    found, asked = case.search()
    assert best_in(case, found).examples == 295
    assert len(asked) <= 25


def test_it_stops_short_of_the_largest_batch_when_that_one_is_padded():
    case = made_of(
        ["batch=1:500"], lambda batch, tpu: step(batch, 0.01 + -(-batch // 128) * 0.1, 1 + batch / 20), "v5e"
    )
    assert best_in(case, case.search()[0]).examples == 256


def test_offloaded_arrays_must_fit_in_the_hosts_memory():
    case = made_of(["batch=1:500"], lambda batch, tpu: linear(batch, tpu)._replace(host_share=batch / 100.5))
    assert best_in(case, case.search()[0]).examples == 100


def test_it_learns_which_batches_the_code_rejects():
    def outcome(batch, tpu):
        return Rejection("not a multiple of 24") if batch % 24 else linear(batch, tpu)

    case = made_of(["batch=1:500"], outcome)
    found, _ = case.search()
    assert best_in(case, found).examples == 288
    assert len(found.likely_rejected) > 400
    assert all(isinstance(case.outcome(point), Rejection) for point in found.likely_rejected)


def test_it_finds_the_few_meshes_that_the_code_accepts():
    def outcome(batch, data, model, tpu):
        return (
            step(batch, batch * 1e-3 * (1 + abs(model - 2) / 10) + 0.01, 4) if data * model == 8 else Rejection("mesh")
        )

    case = made_of(["batch=8:240:8", "data=1,2,4,8", "model=1,2,4,8"], outcome)
    assert case.shortfall(case.search()[0]) == 0


def test_a_global_batch_is_met_by_the_product_of_two_settings():
    def outcome(micro_batch, accumulation, tpu):
        return step(8 * micro_batch * accumulation, accumulation * (0.05 + 0.01 * micro_batch), 1 + micro_batch)

    case = made_of(["micro_batch=1:32", "accumulation=1:16"], outcome, least_batch=768, most_batch=768)
    found, _ = case.search()
    assert best_in(case, found) == outcome(12, 8, "")


def test_when_none_fits_it_finds_the_closest():
    case = made_of(
        ["batch=8:800:8", "remat=a,b,c"],
        lambda batch, remat, tpu: step(batch, batch, 20 + batch * (1 if remat == "b" else 3)),
    )
    assert best_in(case, case.search()[0]).needed_bytes == 28 * GIB


def test_a_broken_target_is_not_tried_forty_times():
    _, asked = made_of(["batch=1:500"], lambda batch, tpu: Rejection("no module", is_fault=True)).search()
    assert len(asked) <= 6


def test_it_says_when_it_ran_out_of_traces():
    found, asked = made_of(["batch=1:500"], linear).search(most_traces=2)
    assert (len(asked), found.ran_out) == (2, True)


def test_ctrl_c_keeps_what_was_traced_even_within_a_round():
    case, count = made_of(["batch=1:500"], linear), itertools.count()

    def evaluate(points):
        for point in points:
            if next(count) == 3:
                raise KeyboardInterrupt
            yield point, case.outcome(point)

    found = search(case.grid, case.aim, [9.6], evaluate)
    assert (len(found.outcomes), found.is_interrupted) == (3, True)
