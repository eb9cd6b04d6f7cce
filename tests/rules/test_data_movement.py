"""TPU302 to TPU306, and TPU311."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tpulint import lint


def array(*shape, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, dtype)


def found(code, *arguments, **options):
    report = lint(*arguments, select=[code], **options)
    assert report.targets[0].status == "traced"
    return report.findings


def severities(*arguments, **options):
    return [finding.severity for finding in found(*arguments, **options)]


X, W = array(32768, 1024), array(1024, 1024)
BEYOND_VMEM = array(131072, 1024)


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (lambda h: h.reshape(-1, 32, 32, 32).transpose(0, 3, 2, 1).reshape(h.shape), "a reshape that changes"),
        (lambda h: jnp.tile(h[:, ::2], 2), "a strided slice"),
        (lambda h: h[:, ::-1], "reversing an axis"),
    ],
)
def test_a_copy_between_matmuls_is_named(between, words):
    finding, *_ = found("TPU302", lambda x, w: between(x @ w) @ w, BEYOND_VMEM, W)
    assert (finding.severity, finding.message.startswith(words)) == ("warning", True)
    assert finding.cost["bytes"] >= 256 * 2**20


@pytest.mark.parametrize(
    "between",
    [
        lambda h: h.reshape(-1, 1024, 1024),
        lambda h: h.T.T,
        lambda h: h.reshape(-1, 1024, 1024).swapaxes(1, 2),
        lambda h: h.reshape(-1, 1024, 1024)[::2],
        lambda h: h.reshape(-1, 32).reshape(h.shape),
        lambda h: h * jnp.vdot(h, h),
    ],
)
def test_what_leaves_the_tiles_whole_is_no_copy(between):
    assert not found("TPU302", lambda x, w: between(x @ w) @ w, BEYOND_VMEM, W)


def test_a_copy_that_stays_in_vmem_is_free_only_on_a_chip_that_has_the_room():
    arguments = lambda x, w: (x @ w)[:, ::-1] @ w, array(16384, 1024), W
    assert not found("TPU302", *arguments)
    assert severities("TPU302", *arguments, tpu="v3") == ["warning"]


def test_one_run_of_rearranging_ops_is_one_finding():
    def windows(x, w):
        y = x.reshape(64, 8, 7, 8, 7, 96)
        y = y.transpose(0, 1, 3, 2, 4, 5)
        return y.reshape(-1, 49, 96) @ w

    (finding,) = found("TPU302", windows, array(64, 56, 56, 96), array(96, 288), tpu="v3")
    assert finding.occurrences == 2


def test_a_weight_gradient_is_not_transposed_on_its_way_into_adam():
    def step(w, mean, variance, x):
        gradient = jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
        return 0.9 * mean + 0.1 * gradient, 0.9 * variance + 0.1 * gradient**2

    assert not found("TPU302", step, *[array(8192, 8192, dtype="float32")] * 3, array(512, 8192))


def test_a_lone_transpose_is_the_work_and_a_small_copy_is_nothing():
    assert severities("TPU302", jnp.transpose, X) == ["note"]
    assert not found("TPU302", lambda x: x[:, ::2], array(128, 256))


def test_thresholds_and_comments_quiet_a_copy():
    def flipped(x, w):
        return (x @ w)[:, ::-1] @ w

    def excused(x, w):
        return (x @ w)[:, ::-1] @ w  # tpulint: ignore[TPU302]

    assert severities("TPU302", flipped, BEYOND_VMEM, W, thresholds={"step-share": 0.4}) == ["note"]
    assert not found("TPU302", excused, BEYOND_VMEM, W)


def test_a_restacked_cache_costs_its_cuts_once():
    def store(cache, new):
        return jnp.stack([layer.at[:, 0].set(new) for layer in cache])

    (finding,) = found("TPU303", store, array(4, 32, 2048, 1024), array(32, 1024))
    assert (finding.severity, "sliced and stacked again" in finding.message) == ("warning", True)
    assert finding.cost["bytes"] == pytest.approx(4 * 512 * 2**20, rel=0.01)


def test_appending_to_a_cache_warns_but_a_join_that_feeds_a_matmul_does_not():
    (finding,) = found("TPU303", lambda c, new: jnp.concatenate([c, new], 1), array(32, 2048, 1024), array(32, 1, 1024))
    assert (finding.severity, finding.message) == ("warning", "appending copies all of bf16[32,2049,1024]")
    assert not found("TPU303", lambda x, y, w: jnp.concatenate([x, y], 1) @ w, X, X, array(2048, 1024))


def test_a_softmax_after_a_narrow_matmul_is_a_pass_but_an_activation_is_not():
    x, w = array(65536, 128), array(128, 4096)
    assert severities("TPU304", lambda x, w: jax.nn.softmax(x @ w), x, w) == ["warning"]
    assert not found("TPU304", lambda x, w: jax.nn.gelu(x @ w), x, w)
    assert not found("TPU304", jax.nn.softmax, X)


def test_single_elements_warn_and_whole_rows_do_not():
    values, ids = array(1_000_000, dtype="float32"), array(500_000, dtype="int32")
    (finding,) = found("TPU305", lambda v, i: v[i], values, ids)
    assert (finding.severity, finding.cost["bytes"] // (500_000 * 4096)) == ("warning", 1)
    assert severities("TPU305", lambda v, i: v.at[i].add(1), values, ids) == ["warning"]
    assert severities("TPU305", lambda v, i: v[i], values, ids, tpu="v6e") == ["note"]
    assert not found("TPU305", lambda table, i: table[i], array(50000, 1024), ids)
    assert not found("TPU305", lambda v, i: v[i], array(16, dtype="float32"), ids)


def test_picking_each_label_in_a_loss_is_quiet():
    def loss(w, x, labels):
        return jnp.take_along_axis(jax.nn.log_softmax(x @ w), labels[:, None], 1).mean()

    assert not found("TPU305", jax.grad(loss), array(1024, 8192), X, array(32768, dtype="int32"))


def test_windows_at_many_offsets_are_serial():
    rows, offsets = array(512, 1024, 128), array(512, dtype="int32")
    update = jax.vmap(lambda row, at: lax.dynamic_update_slice(row, row[:8], (at, 0)))
    (finding,) = found("TPU306", update, rows, offsets)
    assert (finding.severity, "at 512 offsets" in finding.message) == ("warning", True)
    assert not found("TPU306", lambda c, at: c.at[jnp.arange(512), at].set(0), rows, offsets)
    assert not found("TPU306", lambda c, at: lax.dynamic_update_slice(c, c[:, :8], (0, at[0], 0)), rows, offsets)


def test_a_large_table_is_a_note_only_where_there_are_sparse_cores():
    arguments = lambda table, ids: table[ids], array(4_000_000, 128), array(16384, dtype="int32")
    assert severities("TPU311", *arguments, tpu="v5p") == ["note"]
    assert not found("TPU311", *arguments, tpu="v5e")
