"""Whole steps: the recorded ones, and figures that can be worked out by hand."""

import importlib
import statistics

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from tpulint import lint

MIB = 2**20


def summary(*arguments, **options):
    return lint(*arguments, **options).targets[0]


def test_recorded_steps_agree_with_the_compiler(checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "benchmarks")
    steps = importlib.import_module("steps")
    found = steps.ratios(dict(list(steps.TUNED.items())[:12]))
    peak, traffic = (steps.errors(found, figure) for figure in steps.FIGURES)
    assert (statistics.median(peak) <= 0.1, peak[-1] <= 0.35, statistics.median(traffic) <= 0.2) == (True, True, True)


def test_a_chain_of_elementwise_work_is_one_pass_and_donation_halves_its_peak(bf16):
    def chain(x):
        return jnp.tanh(x * 2 + 1) * x

    kept, given = summary(chain, bf16(16384, 16384)), summary(jax.jit(chain, donate_argnums=0), bf16(16384, 16384))
    assert (kept.traffic_bytes, kept.peak_bytes, given.peak_bytes) == (1024 * MIB, 1024 * MIB, 512 * MIB)
    assert (kept.bound, kept.seconds) == ("memory", pytest.approx(1024 * MIB / (0.87 * 820e9), rel=0.02))


def test_each_layer_of_a_scan_adds_its_residuals_unless_it_is_rematerialised(bf16):
    def peak(layers, wrap):
        def loss(weights, x):
            return jax.lax.scan(wrap(lambda x, w: (jnp.sin(x @ w), None)), x, weights)[0].sum()

        return summary(jax.grad(loss), bf16(layers, 1024, 1024), bf16(131072, 1024)).peak_bytes

    # The layer's input and the cosine, or the input alone; and 2 MiB each of weights and gradients.
    assert peak(9, lambda f: f) - peak(8, lambda f: f) == (2 * 256 + 4) * MIB
    assert peak(9, jax.checkpoint) - peak(8, jax.checkpoint) == (256 + 4) * MIB


def test_a_large_matmul_is_compute_bound(bf16):
    target = summary(jnp.matmul, bf16(8192, 8192), bf16(8192, 8192))
    assert (target.bound, target.intensity) == ("compute", pytest.approx(8192 / 3))
    assert 0.85 < target.mxu_use < 0.96


def test_a_small_model_on_large_images_is_host_bound(bf16):
    images = jax.ShapeDtypeStruct((1024, 224, 224, 3), "uint8")
    target = summary(lambda images, w: images.mean((1, 2), "bfloat16") @ w, images, bf16(3, 128))
    assert (target.bound, "prefetch" in target.advice) == ("host", True)
    assert target.host_seconds == pytest.approx(1024 * 224 * 224 * 3 / 15e9)


def test_activations_that_may_be_on_the_device_do_not_make_a_layer_host_bound(bf16):
    target = summary(nn.Dense(1024, dtype="bfloat16"), bf16(65536, 1024))
    assert (target.bound, target.host_seconds) == ("compute", pytest.approx(128 * MIB / 15e9))


@pytest.mark.parametrize(("channels", "temporaries"), [(64, 0), (128, 256 * MIB)])
def test_only_narrow_convolutions_run_as_one_kernel(channels, temporaries, bf16):
    def layers(x, *kernels):
        for kernel in kernels:
            x = jax.nn.relu(
                jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            )
        return x.mean((1, 2))

    inputs = 64 if channels == 64 else 3
    target = summary(layers, bf16(256, 64, 64, inputs), bf16(3, 3, inputs, channels), bf16(3, 3, channels, channels))
    assert target.peak_bytes - target.argument_bytes == pytest.approx(temporaries, abs=MIB)


def test_a_raw_key_costs_what_a_typed_one_does():
    def walk(key):
        def step(key, _):
            key, other = jax.random.split(key)
            return key, jax.random.uniform(other, (8,))

        return jax.lax.scan(step, key, length=1000)

    raw, typed = (lint(walk, make(0)).targets[0].seconds for make in (jax.random.PRNGKey, jax.random.key))
    assert raw == pytest.approx(typed, rel=0.02)
