"""Figures that others published, from the general model."""

import json

import jax
import jax.numpy as jnp
import pytest

from tpulint import lint
from tpulint.cost.timing.mxu import weight_tiles
from tpulint.hardware.chip_file import find_chip
from tpulint.ir.matmul import Matmul


def i8(*shape):
    return jax.ShapeDtypeStruct(shape, "int8")


def test_v1_turns_compute_bound_at_1350_multiply_adds_for_each_weight_byte():
    """Jouppi et al. 2017."""
    under, over = (lint(jnp.matmul, i8(rows, 2048), i8(2048, 2048), tpu="v1").targets[0] for rows in (1340, 1360))
    assert (under.bound, over.bound) == ("memory", "compute")
    assert (under.intensity / 2, under.ridge / 2) == (1340, pytest.approx(1350, rel=0.005))


@pytest.mark.parametrize(("width", "tiles", "microseconds"), [(256, 9, 18), (512, 4, 32)])
def test_a_600_by_600_matrix_is_slower_on_a_wider_v1(width, tiles, microseconds, tmp_path):
    """Jouppi et al. 2017."""
    chip = tmp_path / "wide.json"
    chip.write_text(json.dumps({"version": 1, "base": "v1", "mxu_width": width}))
    assert weight_tiles(Matmul(8, 600, 600), find_chip(chip)) == tiles
    assert round(lint(jnp.matmul, i8(8, 600), i8(600, 600), tpu=chip).targets[0].seconds * 1e6) == microseconds


@pytest.mark.parametrize(
    ("chip", "left", "right", "measured"),
    [
        pytest.param("v5e", (4096, 4096), (4096, 4096), 827e-6, id="the JAX guide to Pallas matmuls"),
        pytest.param("v2", (8, 1024, 8192), (8192, 16384), 96e-3, id="How to Scale Your Model, one core of 8"),
    ],
)
def test_measured_matmuls(chip, left, right, measured, bf16):
    assert lint(jnp.matmul, bf16(*left), bf16(*right), tpu=chip).targets[0].seconds == pytest.approx(measured, rel=0.2)


def test_contracting_tensor_trains_is_memory_bound_on_v4(project, checkout):
    result = project.observe("--tpu", "v4", checkout / "fixtures/tensor_train.py", "--multiple", "16")
    core = jax.ShapeDtypeStruct((128, 8, 128), "complex64")
    assert lint(lambda a, b: jnp.einsum("bic,bid->cd", a, b), core, core, tpu="v4").targets[0].bound == "memory"
    assert {"TPU402", "TPU405"} <= {finding["code"] for finding in result.findings()}
