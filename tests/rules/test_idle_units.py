"""TPU307 to TPU310, and what padding does to the step."""

import jax
import jax.numpy as jnp
import pytest

from tpulint import lint


def found(code, *arguments, **options):
    report = lint(*arguments, select=[code], **options)
    assert report.targets[0].status == "traced"
    return report.findings


@pytest.mark.parametrize(
    ("read", "k"),
    [
        (lambda x: jnp.sort(x)[:, -40], 40),
        (lambda x: jnp.argsort(-x)[:, :10], 10),
        (lambda x: jnp.argsort(x)[:, ::-1][:, :5], 5),
        (lambda x: jnp.sort(x, descending=True)[..., :50], 50),
        (lambda x: jnp.sort(x.ravel())[-8:], 8),
    ],
)
def test_a_sort_of_which_one_end_is_read(read, k, bf16):
    (finding,) = found("TPU307", read, bf16(128, 32768))
    assert (finding.severity, f"top_k(x, {k})" in finding.help) == ("warning", True)


@pytest.mark.parametrize(
    "read",
    [
        jnp.sort,
        lambda x: jnp.sort(x)[:4],
        lambda x: jnp.sort(x)[:, 16384],
        lambda x: jnp.median(x, -1),
        lambda x: jnp.cumsum(jnp.sort(x), -1)[:, :5],
        lambda x: jax.lax.top_k(x, 40),
    ],
)
def test_a_sort_that_is_needed(read, bf16):
    assert not found("TPU307", read, bf16(128, 32768))


def test_only_large_threefry_masks_hold_up_a_matmul(bf16):
    def layers(x, w, draw):
        for index in range(3):
            x = (x @ w) * draw(jax.random.fold_in(jax.random.key(0), index), x.shape)
        return x

    def masks(draw):
        return found("TPU308", lambda x, w: layers(x, w, draw), bf16(16384, 1024), bf16(1024, 1024))

    (finding,) = masks(lambda key, shape: jax.random.bernoulli(key, 0.9, shape))
    assert (finding.severity, finding.occurrences) == ("warning", 3)
    assert not masks(lambda key, shape: jax.random.bernoulli(key, 0.9, shape[1:]))
    assert not masks(lambda key, shape: jax.random.bernoulli(jax.random.key(0, impl="rbg"), 0.9, shape))


@pytest.mark.parametrize("chip", ["v4", "v5e", "v6e"])
def test_the_batch_that_it_names_is_the_first_to_reach_the_ridge(chip, bf16):
    w = bf16(8192, 8192)
    (finding,) = found("TPU309", jnp.matmul, bf16(8, 8192), w, tpu=chip)
    rows = finding.cost["rows_for_ridge"]
    under, over = (lint(jnp.matmul, bf16(batch, 8192), w, tpu=chip).targets[0] for batch in (rows - 8, rows))
    assert finding.severity == "warning"
    assert under.intensity < under.ridge <= over.intensity


def test_no_batch_is_advised_where_none_would_help(bf16):
    assert not found("TPU309", jnp.matmul, bf16(1_000_000, 128), bf16(128, 8))
    assert not found("TPU309", jnp.matmul, bf16(256, 1, 128), bf16(256, 128, 4096))
    assert [f.severity for f in found("TPU309", jnp.matmul, bf16(64, 8192), bf16(8192, 8192))] == ["note"]


def test_like_ops_over_a_list(bf16):
    def in_turn(cores, x):
        for core in cores:
            x = x @ core
        return x

    cores, x = [bf16(128, 128)] * 48, bf16(128, 128)
    (apart,) = found("TPU310", lambda cores, x: [core @ x for core in cores], cores, x)
    (chained,) = found("TPU310", in_turn, cores, x)
    assert (apart.severity, apart.cost["seconds"]) == ("warning", pytest.approx(47e-6))
    assert (chained.severity, "over the list `cores`" in chained.message) == ("note", True)
    assert not found("TPU310", lambda params, x: in_turn(params, x), cores, x)
    assert not found("TPU310", lambda cores, x: [core @ x for core in cores], [bf16(65536, 128)] * 48, x)


def test_padding_has_a_share_of_the_step_unless_memory_hides_it(bf16):
    (felt,) = found("TPU101", jnp.matmul, bf16(8192, 1030), bf16(1030, 8192))
    (hidden,) = found("TPU101", jnp.matmul, bf16(1_000_000 // 128 * 128, 100), bf16(100, 128))
    assert (felt.cost["hidden"], felt.cost["step_share"]) == (False, pytest.approx(1 - 1030 / 1152, rel=0.1))
    assert (hidden.cost["hidden"], hidden.cost["seconds"], hidden.severity) == (True, 0, "note")


def test_sorting_no_rows_costs_nothing(bf16):
    assert not found("TPU307", lambda x: jnp.sort(x)[:, :5], bf16(0, 4096))
