"""TPU804 and TPU805."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas.ops.tpu import flash_attention as flash
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from tpulint import lint

X = jax.ShapeDtypeStruct((256, 512), jnp.float32)


def report_on(code, function, *arguments):
    report = lint(function, *arguments, select=[code])
    assert report.targets[0].status == "traced"
    return report


def called(body, **options):
    def kernel(x_ref, out_ref):
        out_ref[...] = body(x_ref[...])

    return lambda x: pl.pallas_call(kernel, x, **options)(x)


@pytest.mark.jaxes
@pytest.mark.parametrize("interpret", [False, True])
def test_a_refusal_is_at_its_line_inside_the_kernel(interpret):
    def body(x):
        x = 2 * x
        return jnp.sort(x)

    (finding,) = report_on("TPU8", called(body, interpret=interpret), X).findings
    assert (finding.code, finding.severity, finding.cost["reason"]) == ("TPU804", "error", "sort")
    assert finding.line == body.__code__.co_firstlineno + 2


def printing(x):
    pl.debug_print("here")
    return x


@pytest.mark.parametrize(
    "body",
    [
        jnp.tanh,
        jax.nn.softmax,
        printing,
        lambda x: jnp.cumprod(x, 1),
        jnp.flip,
        jax.lax.lgamma,
        lambda x: x[:, ::2].repeat(2, 1),
    ],
)
def test_it_agrees_with_lowering_the_whole_call(body):
    try:
        jax.jit(called(body)).trace(X).lower(lowering_platforms=("tpu",))
        expected = []
    except Exception:
        expected = ["TPU804"]
    assert [finding.code for finding in report_on("TPU8", called(body), X).findings] == expected


def test_a_callback_beside_a_kernel_is_no_refusal():
    def step(x):
        jax.debug.print("{}", x[0, 0])
        return called(jnp.tanh)(jax.pure_callback(lambda x: x, X, x))

    assert not report_on("TPU8", step, X).findings


@pytest.mark.jaxes
def test_a_kernel_on_a_mesh_needs_a_shard_map_over_every_axis(project):
    project.model("""
        from jax.experimental import pallas as pl
        mesh = jax.make_mesh((4, 2), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2)
        rows = jax.sharding.PartitionSpec("data")
        def kernel(x, out):
            out[...] = 2 * x[...]
        def double(x):
            return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
        def bare(x):
            return double(jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, rows)))
        def over(*axes):
            specs = dict(in_specs=rows, out_specs=rows, check_vma=False)
            return jax.jit(jax.shard_map(double, mesh=mesh, axis_names={*axes}, **specs))
    """)
    calls = {"bare": 1, "over('data')": 1, "over('data', 'model')": 0, "double": 0}
    result = project.targets(*(f"{call}(f32[256, 512])" for call in calls), options=["--tpu", "v5e-8"])
    (finding,) = result.findings("TPU804")
    assert (finding["line"], finding["severity"], "shard_map" in finding["help"]) == (9, "error", True)
    assert len([finding["target"], *finding["cost"]["other_targets"]]) == sum(calls.values())


QKV = [jax.ShapeDtypeStruct((2, 8, 4096, 128), jnp.bfloat16)] * 3


def flash_attention(queries, keys, **options):
    blocks = flash.BlockSizes(block_q=queries, block_k_major=keys, block_k=keys, block_b=1)
    return lambda *qkv: flash.flash_attention(*qkv, block_sizes=blocks, **options)


def splash_attention(queries, keys):
    mask = splash.MultiHeadMask([splash.CausalMask((4096, 4096))] * 8)
    blocks = splash.BlockSizes(block_q=queries, block_kv=keys)
    return lambda *qkv: jax.vmap(splash.make_splash_mha_single_device(mask, block_sizes=blocks))(*qkv)


@pytest.mark.parametrize(
    "attention", [flash_attention, functools.partial(flash_attention, causal=True), splash_attention]
)
def test_the_blocks_that_are_advised_fit_and_save_what_is_said(attention):
    before = report_on("TPU8", attention(128, 128), *QKV)
    (finding,) = before.findings
    queries, keys = map(int, re.findall(r"(\d+) for the (?:queries|keys)", finding.help))
    assert (finding.code, finding.severity) == ("TPU805", "warning")
    assert finding.cost["blocks"]["input 0"][-2] == queries
    after = report_on("TPU8", attention(queries, keys), *QKV)
    assert not after.findings
    assert finding.saving.seconds == pytest.approx(before.targets[0].seconds - after.targets[0].seconds, rel=0.15)
