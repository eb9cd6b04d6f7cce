"""Each device's share, on abstract meshes, so that these need no devices."""

import json
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from tpulint.cost.bottleneck import bottleneck
from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op, Tensor
from tpulint.sharding.factors import factors_of
from tpulint.worker.tracing.calls import trace_call
from tpulint.worker.tracing.frameworks import Call


def auto_mesh(shape, names):
    return AbstractMesh(shape, names, (jax.sharding.AxisType.Auto,) * len(names))


MESH = auto_mesh((2, 4), ("data", "model"))


def on(*spec, mesh=MESH, dtype="bfloat16"):
    return lambda *shape: jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


def timeline(function, *arguments, train=False, tpu="v5e-8"):
    chip = find_chip(tpu)
    traced = trace_call(Call(lambda: function, arguments), train=train, build=lambda make: make(), devices=chip.devices)
    return Timeline(traced.program, chip)


def collectives(found):
    ops = (op for op, _ in found.ops() if kind_of(op) == "collective")
    return [(op.primitive, *(axis.name for axis in op.params["mesh_axes"]), op.outputs[0].shape) for op in ops]


def matmuls(found):
    return [use.shape[:3] for use in found.matmuls]


def test_matmuls_are_those_that_the_compiler_gave_each_device(checkout, monkeypatch):
    monkeypatch.setattr(jax.sharding, "Mesh", lambda devices, names: auto_mesh(devices.shape, names))
    fixture = runpy.run_path(str(checkout / "fixtures/sharded_transformer.py"))
    rows = list(map(json.loads, (checkout / "benchmarks/compiler/recorded/sharded.jsonl").read_text().splitlines()))
    assert [row["name"] for row in rows] == list(fixture["LAYOUTS"])
    for row in rows:
        step, arguments = fixture["target"](np.zeros(8).reshape(fixture["LAYOUTS"][row["name"]]))
        found = timeline(step, *arguments)
        sizes = [[*sorted(t.size for t in use.op.inputs), use.op.outputs[0].size] for use in found.matmuls]
        assert sorted(sizes) == row["matmuls"], row["name"]
        assert found.argument_bytes == pytest.approx(row["argument_bytes"], rel=0.001)
        assert found.memory.peak_bytes == pytest.approx(row["peak_bytes"], rel=0.35)


def test_a_split_contraction_is_summed_and_a_split_weight_is_gathered():
    summed = timeline(jnp.matmul, on("data", "model")(512, 1024), on("model")(1024, 256))
    gathered = timeline(jnp.matmul, on("model")(4096, 1024), on("model")(1024, 256))
    assert (matmuls(summed), collectives(summed)) == ([(256, 256, 256)], [("psum", "model", (256, 256))])
    assert (matmuls(gathered), collectives(gathered)) == ([(1024, 1024, 256)], [("all_gather", "model", (1024, 256))])


def test_the_gradient_of_a_split_weight_is_scattered():
    def step(w, x):
        return w - jax.grad(lambda w: (x @ w).sum())(w)

    found = timeline(step, on("model")(1024, 256), on("model")(4096, 1024))
    assert collectives(found) == [("reduce_scatter", "model", (256, 256))]


def test_sums_that_are_added_are_sent_once():
    x, w = on(None, "model")(512, 1024), on("model")(1024, 256)
    assert collectives(timeline(lambda x, a, b, c: x @ a + x @ b + x @ c, x, w, w, w)) == [
        ("psum", "model", (512, 256))
    ]


def test_a_constraint_reaches_back_to_the_matmul_and_the_arguments(bf16):
    found = timeline(
        lambda x, w: lax.with_sharding_constraint(jnp.tanh(x @ w), NamedSharding(MESH, P("data", "model"))),
        bf16(512, 1024),
        bf16(1024, 2048),
    )
    assert (matmuls(found), collectives(found)) == ([(256, 1024, 512)], [])


def test_moving_a_split_to_another_dimension_is_an_all_to_all():
    found = timeline(
        lambda x: lax.with_sharding_constraint(x, NamedSharding(MESH, P(None, "model"))), on("model")(8, 8)
    )
    assert collectives(found) == [("all_to_all", "model", (8, 2))]


def test_one_axis_spreads_over_the_dimensions_of_a_reshape():
    found = timeline(lambda x: x.reshape(2, 256, 128) * 2, on("model")(512, 128))
    assert (found.program.body.outputs[0].shape, collectives(found)) == ((1, 128, 128), [])


def test_a_table_split_by_rows_is_looked_up_in_place():
    found = timeline(lambda table, ids: table[ids], on("model")(4096, 128), on("data", dtype="int32")(64, 32))
    assert collectives(found) == [("psum", "model", (32, 32, 128))]


def test_loops_and_branches_keep_the_split():
    def run(x, w, flag):
        x = lax.while_loop(lambda x: x.sum() > 0, lambda x: x @ w, x)
        return lax.cond(flag, lambda: x @ w, lambda: x)

    found = timeline(run, on("model")(1024, 128), on()(128, 128), on(dtype="bool")())
    assert (matmuls(found), collectives(found)) == ([(256, 128, 128)] * 2, [("psum", "model", ())])


def test_explicit_types_and_shard_map_give_the_same_shards():
    explicit = AbstractMesh((2, 4), ("data", "model"), (AxisType.Explicit,) * 2)
    with jax.sharding.use_abstract_mesh(explicit):
        arguments = on("data", "model", mesh=explicit)(512, 1024), on("model", mesh=explicit)(1024, 256)
        typed = timeline(lambda x, w: jnp.matmul(x, w, out_sharding=P("data")), *arguments)
    specs = {"in_specs": (P("data", "model"), P("model")), "out_specs": P("data")}
    mapped = jax.shard_map(lambda x, w: lax.psum(x @ w, "model"), mesh=MESH, **specs)
    manual = timeline(mapped, on("data", "model")(512, 1024), on("model")(1024, 256))
    assert matmuls(typed) == matmuls(manual) == [(256, 256, 256)]
    assert typed.network_seconds == manual.network_seconds > 0


def test_with_no_sharding_the_batch_is_split_and_the_gradients_are_summed(bf16):
    def loss(params, images, labels):
        h = lax.conv_general_dilated(images, params[0], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return jnp.take_along_axis(h.mean((1, 2)) @ params[1], labels[:, None], 1).sum()

    arguments = [bf16(3, 3, 8, 128), bf16(128, 256)], bf16(256, 16, 16, 8), jax.ShapeDtypeStruct((256,), "int32")
    one, eight = (timeline(loss, *arguments, train=True, tpu=tpu) for tpu in ("v5e", "v5e-8"))
    assert one.matmul_flops == 8 * eight.matmul_flops
    assert [tensor.shape[0] for tensor in eight.program.body.inputs] == [3, 128, 32, 32]
    assert sorted(np.prod(shape) for _, _, shape in collectives(eight)) == [1, 3 * 3 * 8 * 128, 128 * 256]


def test_an_all_gather_over_four_v5e_chips_meets_its_measured_time():
    """How to Scale Your Model measured 680 µs."""
    line = auto_mesh((4,), ("y",))
    found = timeline(
        lambda x: lax.with_sharding_constraint(x, NamedSharding(line, P())), on("y", mesh=line)(2048, 8192), tpu="v5e-4"
    )
    assert (bottleneck(found).bound, found.seconds) == ("network", pytest.approx(680e-6, rel=0.2))


@given(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_a_reshapes_factors_divide_the_dimensions_on_both_sides(sizes, random):
    def regrouped():
        shape = [1]
        for size in random.sample(sizes, len(sizes)):
            shape[-1:] = [shape[-1] * size] if random.random() < 0.5 else [shape[-1], size]
        return Tensor(0, tuple(shape), "f32", 32)

    op = Op("reshape", (regrouped(),), (regrouped(),), {})
    factors = factors_of(op)
    used = [[f for dimension in side[0] for f in dimension] for side in factors[:2]]
    assert used[0] == used[1] == list(range(len(used[0])))
    for tensor, letters in ((op.inputs[0], factors.inputs[0]), (op.outputs[0], factors.outputs[0])):
        for size, dimension in zip(tensor.shape, letters):
            assert not factors.sizes or size % np.prod([factors.sizes[f] for f in dimension], dtype=int) == 0


def test_an_input_that_is_scanned_has_its_batch_second(bf16):
    found = timeline(
        lambda w, xs: lax.scan(lambda h, x: (h @ w + x, None), xs[0], xs)[0], bf16(128, 128), bf16(50, 64, 128)
    )
    assert (matmuls(found), collectives(found)) == ([(8, 128, 128)], [])


def test_the_gradients_that_train_adds_are_split_like_their_weights():
    found = timeline(lambda w, x: x @ w, on("model")(1024, 256), on("model")(4096, 1024), train=True)
    assert found.program.body.outputs[-1].shape == (256, 256)


def test_an_fft_needs_each_of_its_axes_whole():
    rows_split = on(None, "model", dtype="complex64")(4, 256, 256)
    assert collectives(timeline(jnp.fft.fft2, rows_split)) == [("all_gather", "model", (4, 256, 256))]


def test_the_gradient_of_a_pick_by_integer_labels_is_split_like_the_batch():
    gradient = jax.grad(lambda logits, labels: jnp.take_along_axis(logits, labels[:, None], 1).sum())
    found = timeline(gradient, on("model")(1024, 512), on("model", dtype="int32")(1024))
    assert (found.program.body.outputs[0].shape, collectives(found)) == ((256, 512), [])


def test_a_barrier_leaves_each_array_split_as_it_was():
    found = timeline(lambda *arrays: lax.optimization_barrier(arrays), on("model")(64, 32), on(None, "model")(32, 16))
    assert ([tensor.shape for tensor in found.program.body.outputs], collectives(found)) == ([(16, 32), (32, 4)], [])


def test_a_mask_is_made_for_each_reader_as_it_is_split():
    def masked(rows, columns):
        mask = jnp.tri(64, dtype="bfloat16")
        return rows * mask, columns * mask

    found = timeline(masked, on("model")(64, 64), on(None, "model")(64, 64))
    assert ([tensor.shape for tensor in found.program.body.outputs], collectives(found)) == ([(16, 64), (64, 16)], [])


def test_a_depthwise_convolution_splits_by_channels_and_an_image_by_rows():
    def convolve(x, w):
        form = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=form, feature_group_count=128)

    arguments = on(None, "data", None, "model")(8, 64, 64, 128), on(None, None, None, "model")(3, 3, 1, 128)
    found = timeline(convolve, *arguments)
    assert found.matmul_flops == 2 * 8 * 64 * 64 * 128 * 9 / 8
    assert collectives(found) == [("ppermute", "data", (8, 32, 64, 32))]


def test_a_sort_along_a_split_axis_takes_a_share_of_the_rows():
    found = timeline(jnp.sort, on(None, "model")(64, 256))
    assert collectives(found) == [("all_to_all", "model", (16, 256)), ("all_to_all", "model", (64, 64))]


def test_a_shard_map_over_some_axes_is_still_split_over_the_others():
    specs = {"in_specs": (P("data"), P()), "out_specs": P("data")}
    mapped = jax.shard_map(lambda x, w: x @ w, mesh=MESH, axis_names={"data"}, **specs)
    found = timeline(mapped, on("data")(512, 1024), on("data", "model")(1024, 2048))
    assert (matmuls(found), collectives(found)) == ([(256, 1024, 512)], [("all_gather", "data", (1024, 512))])


def test_a_type_says_nothing_of_the_automatic_axes():
    mixed = AbstractMesh((2, 4), ("data", "model"), (AxisType.Explicit, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(mixed):
        found = timeline(jnp.matmul, on("data", mesh=mixed)(512, 1024), on(None, "model", mesh=mixed)(1024, 2048))
    assert (matmuls(found), collectives(found)) == ([(256, 1024, 512)], [])


def test_a_batch_stays_split_through_a_linear_solve():
    batch = on("model", dtype="float32")(16, 32, 32)
    found = timeline(jnp.linalg.solve, batch, batch)
    assert (found.program.body.outputs[0].shape, collectives(found)) == ((4, 32, 32), [])


def test_a_few_rows_travel_and_their_table_stays():
    def lookup(table, ids):
        return lax.with_sharding_constraint(table[ids], NamedSharding(MESH, P(None, "model")))

    found = timeline(lookup, on("model")(4096, 128), on(dtype="int32")(8))
    assert collectives(found) == [("reduce_scatter", "model", (8, 32))]


def test_rows_that_are_unflattened_take_a_split_of_the_minor_axis_only_afterwards():
    def unflatten(x):
        return lax.with_sharding_constraint(x.reshape(16, 16, 128), NamedSharding(MESH, P("data", "model")))

    found = timeline(unflatten, on("data")(256, 128))
    (reshape,) = (op for op, _ in found.ops() if op.primitive == "reshape")
    assert (reshape.outputs[0].shape, found.program.body.outputs[0].shape) == ((8, 16, 128), (8, 4, 128))
