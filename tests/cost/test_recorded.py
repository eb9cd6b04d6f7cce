"""Holds the cost model to the results recorded from the TPU compiler."""

import runpy
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module")
def accuracy(checkout):
    return SimpleNamespace(**runpy.run_path(str(checkout / "benchmarks/accuracy.py")))


def test_every_array_has_the_compilers_size(accuracy):
    assert accuracy.exact_layouts() == (400, 400)


@pytest.mark.parametrize(
    ("name", "chip", "most"),
    [
        ("matmuls", "v5e", 0.025),
        ("matmuls", "v6e", 0.04),
        ("convolutions_wide", "v5e", 0.07),
        ("convolutions_wide", "v6e", 0.07),
    ],
)
def test_padded_work_predicts_cycles_better_than_real_work(accuracy, name, chip, most):
    error, _ = accuracy.cycle_errors(name, chip)["plain"]
    assert error < min(most, accuracy.cycle_errors(name, chip, padded=False)["plain"][0])


def test_the_compiler_confirms_each_warning_of_a_pinned_layout(accuracy):
    warned, confirmed, _ = accuracy.pinned_layouts()
    assert confirmed == warned > 30


def test_a_head_of_64_costs_more_than_one_of_128_only_with_heads_first(accuracy):
    cycles = {(c["chip"], c["length"], c["form"], c["size"]): c["cycles"] for c in accuracy.rows("attention")}
    for chip, length, form, size in cycles:
        if size < 128:
            assert (cycles[chip, length, form, size] > cycles[chip, length, form, 128]) == (form == "heads-first")
