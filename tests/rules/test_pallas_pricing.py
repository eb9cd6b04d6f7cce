"""What a Pallas kernel adds to a call's figures."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import flash_attention, matmul, megablox, paged_attention
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from tpulint import lint
from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.flatten import to_program

BLOCK_FLOPS, BLOCK_BYTES = 2 * 128**3, 4 * 128**2
X = jax.ShapeDtypeStruct((1024, 1024), jnp.float32)
COUNT = jax.ShapeDtypeStruct((1,), jnp.int32)


def priced(function, *arguments):
    return Timeline(to_program(jax.make_jaxpr(function)(*arguments)), find_chip("v5e"))


def on_grid(body, index_map=lambda i, j, _: (i, j), rows=lambda count: 8, **options):
    """`body` takes a function that runs one matmul of a block, and a prefetched count."""

    def kernel(count, x, out):
        def square(*_):
            out[...] = x[...] @ x[...]

        body(square, count)

    def call(count, x):
        blocks = [pl.BlockSpec((128, 128), index_map)], pl.BlockSpec((128, 128), lambda i, j, _: (i, j))
        grid = pltpu.PrefetchScalarGridSpec(1, (rows(count), 8), *blocks)
        return pl.pallas_call(kernel, X, grid_spec=grid, **options)(count, x)

    return call


def always(square, count):
    square()


def in_a_triangle(square, count):
    pl.when(pl.program_id(1) <= pl.program_id(0))(square)


def on_odd_trips(square, count):
    pl.loop(0, 5)(lambda trip: pl.when(trip % 2 == 1)(square))


def up_to_the_row(square, count):
    jax.lax.fori_loop(0, pl.program_id(0), square, None)


def if_the_data_says(square, count):
    pl.when(count[0] > 0)(square)


def as_often_as_the_data_says(square, count):
    jax.lax.fori_loop(0, count[0], square, None)


def declaring(blocks):
    return {"cost_estimate": pl.CostEstimate(flops=blocks * BLOCK_FLOPS, transcendentals=0, bytes_accessed=0)}


@pytest.mark.parametrize(
    ("body", "options", "matmuls", "assumed"),
    [
        (always, {}, 64, ""),
        (always, declaring(1000), 64, ""),
        (in_a_triangle, {}, 36, ""),
        (on_odd_trips, {}, 128, ""),
        (up_to_the_row, {}, 8 * 28, ""),
        (if_the_data_says, {}, 64, "costliest branch"),
        (as_often_as_the_data_says, {}, 64, "counts once"),
        (as_often_as_the_data_says, declaring(640), 640, "cost_estimate"),
        (always, {"rows": lambda count: count[0]}, 64, "counts as (8, 8)"),
        (always, {"rows": lambda count: count[0], **declaring(24)}, 24, "cost_estimate"),
        (always, {"interpret": True}, 64, "interpret mode"),
    ],
)
def test_matmuls_count_as_often_as_they_run(body, options, matmuls, assumed):
    timeline = priced(on_grid(body, **options), COUNT, X)
    assert (timeline.op_counts["matmul"], timeline.matmul_flops) == (matmuls, matmuls * BLOCK_FLOPS)
    assert [assumed in each for each in timeline.assumed] == [True] * bool(assumed)
    assert timeline.unpriced == ()


def test_vmap_and_a_loop_multiply_a_kernel():
    call = jax.vmap(on_grid(in_a_triangle), (None, 0))
    batch = jax.ShapeDtypeStruct((3, *X.shape), X.dtype)
    timeline = priced(lambda count, x: jax.lax.fori_loop(0, 5, lambda _, x: call(count, x), x), COUNT, batch)
    assert timeline.matmul_flops == 5 * 3 * 36 * BLOCK_FLOPS


@pytest.mark.parametrize(
    ("index_map", "reads"),
    [
        (lambda i, j, _: (i, j), 64),
        (lambda i, j, _: (0, j), 64),
        (lambda i, j, _: (i, 0), 8),
        (lambda i, j, _: (i, j // 4), 16),
        (lambda i, j, _: (0, 0), 1),
        (lambda i, j, count: (count[0] + i, 0), 8),
    ],
)
def test_a_block_moves_when_its_index_changes(index_map, reads):
    assert priced(on_grid(always, index_map), COUNT, X).traffic_bytes == (reads + 64) * BLOCK_BYTES


def test_an_operand_in_hbm_moves_by_the_kernels_own_copies():
    def kernel(x, out):
        pltpu.sync_copy(x.at[pl.ds(pl.program_id(0) * 128, 128), :128], out)

    specs = {"in_specs": [pl.BlockSpec(memory_space=pl.ANY)], "out_specs": pl.BlockSpec((128, 128), lambda i: (i, 0))}
    assert priced(pl.pallas_call(kernel, X, grid=(3,), **specs), X).traffic_bytes == 2 * 3 * BLOCK_BYTES


def test_an_aliased_operand_is_updated_in_place_unless_it_is_still_needed():
    cache = jax.ShapeDtypeStruct((65536, 1024), jnp.float32)
    size, block = 4 * 65536 * 1024, pl.BlockSpec((8, 1024), lambda i: (i, 0))

    def kernel(x, out):
        out[...] = x[...]

    def peak(aliases, finish=lambda old, new: new):
        call = pl.pallas_call(kernel, cache, grid=(1,), in_specs=[block], out_specs=block, input_output_aliases=aliases)
        return priced(jax.jit(lambda x: finish(x, call(call(x))), donate_argnums=0), cache).memory.peak_bytes / size

    assert (peak({0: 0}), peak({}), peak({0: 0}, jnp.add)) == (1, 2, 2)


def test_a_device_that_holds_shards_runs_its_share_of_the_grid():
    block = pl.BlockSpec((12, 128), lambda i: (0, i))

    def kernel(x, out):
        out[...] = x[...].T @ x[...]

    x, out = jax.ShapeDtypeStruct((12, 1024), jnp.float32), jax.ShapeDtypeStruct((128, 1024), jnp.float32)
    call = pl.pallas_call(
        kernel, out, grid=(8,), in_specs=[block], out_specs=pl.BlockSpec((128, 128), lambda i: (0, i))
    )
    batch = jax.ShapeDtypeStruct((16, *x.shape), x.dtype)
    one, four = (lint(jax.vmap(call), batch, tpu=tpu, select=["TPU8"]) for tpu in ("v5e", "v5e-4"))
    assert (one.targets[0].matmul_flops, four.findings) == (4 * four.targets[0].matmul_flops, ())


def test_an_unknown_op_in_a_kernel_is_listed():
    def kernel(x, out):
        out[...] = jnp.linalg.cholesky(pltpu.roll(x[...], 1, 1)) + pltpu.prng_random_bits(x.shape)

    assert priced(pl.pallas_call(kernel, X), X).unpriced == ("cholesky",)


def test_what_would_be_a_fault_in_xla_is_not_reported_inside_a_kernel(bf16):
    def body(x, w):
        y = jnp.dot(x.astype(jnp.float32) * 2, w.astype(jnp.float32), precision="highest")
        return jnp.concatenate([y[:, 64:], y[:, :64]], axis=1).astype(x.dtype)

    def kernel(x, w, out):
        out[...] = body(x[...], w[...])

    x, w, block = bf16(2**17, 128), bf16(128, 128), pl.BlockSpec((512, 128), lambda i: (i, 0))
    call = pl.pallas_call(kernel, x, grid=(256,), in_specs=[block, pl.BlockSpec()], out_specs=block)
    assert {finding.code[:4] for finding in lint(body, x, w, tpu="v6e").findings} >= {"TPU1", "TPU3"}
    report = lint(call, x, w, tpu="v6e")
    assert report.findings == ()
    assert report.targets[0].padded_matmul_flops == 2 * report.targets[0].matmul_flops


def splash_gradients(q, k, v):
    mask = splash.MultiHeadMask([splash.CausalMask((1024, 1024))] * 16)
    attend = jax.vmap(splash.make_splash_mha_single_device(mask, block_sizes=splash.BlockSizes(*[512] * 8)))
    return jax.vjp(attend, q, k, v)[1](q)


def test_the_kernels_in_jax_are_priced_and_quiet(bf16):
    def i32(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.int32)

    paged = functools.partial(paged_attention.paged_attention, pages_per_compute_block=1)
    blocks = flash_attention.BlockSizes(block_q=512, block_k_major=512, block_k=512, block_b=1)
    flash = functools.partial(flash_attention.flash_attention, block_sizes=blocks)
    pages = bf16(8, 512, 128, 128)
    for function, arguments, flops in [
        (splash_gradients, [bf16(32, 16, 1024, 64)] * 3, 9 * 2 * 32 * 16 * 3 * 512**2 * 64),
        (flash, [bf16(4, 8, 1024, 128)] * 3, 2 * 2 * 32 * 1024**2 * 128),
        (functools.partial(matmul.matmul, block_shape=(512, 512)), [bf16(4096, 4096)] * 2, 2 * 4096**3),
        (megablox.gmm, [bf16(4096, 1024), bf16(8, 1024, 2048), i32(8)], 2 * 4096 * 1024 * 2048),
        (paged, [bf16(16, 32, 128), pages, pages, i32(16), i32(16, 8)], 2 * 2 * 16 * 32 * 128 * 128),
    ]:
        report = lint(function, *arguments)
        assert report.targets[0].matmul_flops == pytest.approx(flops, rel=0.001)
        assert [finding.message for finding in report.findings if finding.severity != "note"] == []
