"""Slices from the command line, with the user's own meshes, and the TPU7xx rules."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tpulint import UsageError, lint
from tpulint.hardware.chip_file import find_chip


def auto_mesh(shape, names):
    return AbstractMesh(shape, names, (jax.sharding.AxisType.Auto,) * len(names))


MESH = """
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    mesh = Mesh(np.array(jax.devices()).reshape(-1, 4), ("data", "model"))
"""
FULL = 2 * 1024 * 512 * 2048


@pytest.mark.parametrize(
    ("name", "devices", "topology"),
    [
        ("v5e-256", 256, (16, 16)),
        ("v5litepod-8", 8, (2, 4)),
        ("v4-8", 4, (2, 2, 1)),
        ("v5p-256", 128, (4, 4, 8)),
        ("tpu7x-8", 8, (2, 2, 1)),
        ("v3-8", 8, (2, 2)),
    ],
)
def test_slice_names(name, devices, topology):
    assert (find_chip(name).devices, find_chip(name).topology) == (devices, topology)


@pytest.mark.parametrize("name", ["v5e-3", "v5e-512", "v4-7", "v5e-0", "v1-8"])
def test_a_slice_that_does_not_exist(name):
    with pytest.raises(UsageError, match="no slice"):
        find_chip(name)


@pytest.mark.nnx
@pytest.mark.jaxes
def test_each_way_to_state_a_sharding(project):
    project.model(
        MESH
        + """
    import flax.linen as nn
    from flax import nnx
    RULES = (("mlp", "model"), ("batch", "data"))
    rows, columns = NamedSharding(mesh, P("data")), NamedSharding(mesh, P(None, "model"))

    class Logical(nn.Module):
        @nn.compact
        def __call__(self, x):
            init = nn.with_logical_partitioning(nn.initializers.zeros, ("embed", "mlp"))
            return nn.Dense(2048, kernel_init=init)(nn.with_logical_constraint(x, ("batch", "embed")))

    def tpulint_targets():
        x, w = jnp.zeros((1024, 512)), jnp.zeros((512, 2048))
        init = nnx.with_partitioning(nnx.initializers.zeros, (None, "model"))
        return {
            "put": (jnp.matmul, (jax.device_put(x, rows), jax.device_put(w, columns).astype("float32"))),
            "made": (jnp.matmul, jax.jit(lambda: (x, w), out_shardings=(rows, columns))()),
            "jit": (jax.jit(jnp.matmul, in_shardings=(rows, columns)), (x, w)),
            "linen": (Logical(), (x,)),
            "nnx": (nnx.Linear(512, 2048, kernel_init=init, rngs=nnx.Rngs(0)), (jax.device_put(x, rows),)),
        }
    """
    )
    targets = project.check("model.py", "--tpu", "v5e-8").targets
    assert {name: t["matmul_flops"] for name, t in targets.items()} == dict.fromkeys(targets, FULL // 8)
    assert all(t["mesh"] == {"data": 2, "model": 4} and t["slice"] == "v5e-8" for t in targets.values())
    assert "`RULES` are the logical axis rules" in targets["linen"]["assumed"]


def test_a_run_has_the_slices_devices(project):
    project.model(
        MESH
        + """
    x = jax.device_put(jnp.ones((1024, 512)), NamedSharding(mesh, P("data")))
    w = jax.device_put(jnp.ones((512, 2048)), NamedSharding(mesh, P(None, "model")))
    jax.jit(lambda x, w: x @ w)(x, w)
    jax.pmap(lambda x: jax.lax.pmean(x @ x, "i"), "i")(np.ones((jax.device_count(), 128, 128), "float32"))
    """
    )
    sharded, mapped = project.observe("--tpu", "v5e-16", "model.py").report["targets"]
    assert (sharded["matmul_flops"], sharded["mesh"]) == (FULL // 16, {"data": 4, "model": 4})
    assert (mapped["matmul_flops"], mapped["mesh"], mapped["bound"]) == (2 * 128**3, {"i": 16}, "network")


@pytest.mark.parametrize("command", ["check", "run"])
def test_an_indivisible_put_is_an_error_at_its_line(command, project):
    project.model(
        MESH
        + """
    head = jax.device_put(jnp.ones((128, 50257)), NamedSharding(mesh, P(None, "model")))
    logits = jax.jit(lambda x, head: x @ head)
    logits(jnp.ones((128, 128)), head)
    """
    )
    result = project.run(command, "--tpu", "v5e-4", "--output-format", "json", "model.py")
    (finding,) = result.findings("TPU7")
    assert (result.status, finding["code"], finding["severity"], finding["line"]) == (1, "TPU701", "error", 7)
    assert finding["cost"] == {"size": 50257, "ways": 4, "axes": ["model"], "padded_size": 50260}


def test_a_mesh_larger_than_the_slice_is_not_given_more_devices(project):
    project.model("mesh = jax.make_mesh((4, 4), ('a', 'b'))\ndef f(x):\n    return x * mesh.size\n")
    result = project.targets("f(f32[8])", options=("--tpu", "v5e-8"))
    assert (result.status, "(4, 4)" in result.findings("TPU001")[0]["message"]) == (2, True)


def on(ways, *spec):
    mesh = auto_mesh((ways,), ("model",))
    return lambda *shape: jax.ShapeDtypeStruct(shape, "bfloat16", sharding=NamedSharding(mesh, P(*spec)))


def alarms(*arguments, **options):
    report = lint(*arguments, select=["TPU1", "TPU7"], **{"tpu": "v5e-8"} | options)
    return [(finding.code, finding.severity) for finding in report.findings if finding.severity != "note"]


def test_each_of_jaxs_refusals_is_recognised(bf16):
    mesh = auto_mesh((8,), ("model",))
    explicit = AbstractMesh((8,), ("model",), (jax.sharding.AxisType.Explicit,))
    split = NamedSharding(mesh, P("model"))
    for function in (
        jax.shard_map(jnp.tanh, mesh=mesh, in_specs=P("model"), out_specs=P("model")),
        jax.jit(jnp.tanh, in_shardings=split),
        jax.jit(jnp.tanh, out_shardings=split),
        lambda x: jax.reshard(x, NamedSharding(explicit, P("model"))),
    ):
        (finding,) = lint(function, bf16(100, 128), tpu="v5e-8", select=["TPU7"]).findings
        assert (finding.code, finding.severity, finding.cost["size"], finding.cost["ways"]) == (
            "TPU701",
            "error",
            100,
            8,
        )


def test_inside_a_call_the_compiler_pads_and_that_is_no_error():
    def pin(x):
        return jax.lax.with_sharding_constraint(x * 2, on(8, "model")(8).sharding).sum()

    assert alarms(pin, on(8)(12, 128)) == [("TPU701", "warning")]
    assert alarms(pin, on(8)(50257, 128)) == []


@pytest.mark.parametrize(
    ("width", "expected"), [(1152, [("TPU702", "warning")]), (1024, []), (1040, [("TPU101", "warning")])]
)
def test_a_shard_is_blamed_only_if_the_whole_is_aligned(width, expected):
    found = alarms(jnp.matmul, on(8, None, "model")(4096, width), on(8, "model")(width, 4096))
    assert [each for each in found if each[0] != "TPU705"] == expected


def test_the_batch_that_each_device_gets(bf16):
    def layer(x, w):
        return x @ w

    report = lint(layer, bf16(256, 4096), bf16(4096, 4096), tpu="v5e-256", select=["TPU1", "TPU7"])
    (finding,) = report.findings
    assert (finding.code, finding.severity, "a batch of 2048 would" in finding.help) == ("TPU703", "warning", True)
    assert report.targets[0].assumed[0].startswith("data-parallel")
    assert alarms(layer, bf16(2048, 4096), bf16(4096, 4096), tpu="v5e-256") == []
    assert ("TPU701", "warning") in alarms(layer, bf16(1001, 4096), bf16(4096, 4096))


def test_a_replicated_table_warns_and_a_gathered_one_does_not():
    x = on(8, "model")(65536, 32768)
    assert alarms(jnp.matmul, x, on(8)(32768, 32768)) == [("TPU704", "warning")]
    assert alarms(jnp.matmul, x, on(8, "model")(32768, 32768)) == []
    assert alarms(jnp.matmul, x, on(8)(32768, 8192)) == []


def test_the_axis_at_fault_is_named():
    def arguments(hidden):
        return jnp.matmul, on(8, None, "model")(8192, hidden), on(8, "model")(hidden, 4096)

    report = lint(*arguments(8192), tpu="v5e-8", select=["TPU7"])
    (finding,) = report.findings
    assert (finding.code, finding.cost["axes"], report.targets[0].bound) == ("TPU705", ["model"], "network")
    assert alarms(*arguments(65536)) == []


@pytest.mark.nnx
def test_contexts_that_the_targets_were_built_under_stay_in_force(project):
    project.model("""
    import flax.linen as nn
    from flax import nnx
    from jax.sharding import PartitionSpec as P

    class Layer(nnx.Module):
        def __init__(self):
            self.w = nnx.Param(jnp.zeros((512, 2048)), out_sharding=("embed", "mlp"), eager_sharding=False)

        def __call__(self, x):
            return nn.with_logical_constraint(x, ("batch", "embed")) @ self.w[...]

    def tpulint_targets():
        mesh = jax.make_mesh((2, 4), ("data", "model"), (jax.sharding.AxisType.Auto,) * 2)
        with jax.set_mesh(mesh), nn.logical_axis_rules([("batch", "data"), ("mlp", "model")]):
            return {"layer": (Layer(), (jnp.zeros((1024, 512)),))}
    """)
    assert project.check("model.py", "--tpu", "v5e-8").targets["layer"]["matmul_flops"] == FULL // 8


def test_weights_from_a_jit_have_explicit_types_and_bring_their_mesh(project):
    project.model("""
    from jax.sharding import NamedSharding, PartitionSpec as P

    def tpulint_targets():
        mesh = jax.make_mesh((8,), ("model",))
        w = jax.jit(lambda: jnp.zeros((512, 2048)), out_shardings=NamedSharding(mesh, P(None, "model")))()
        columns = {"in_specs": P(None, "model"), "out_specs": P(None, "model")}
        return {"layer": (jax.shard_map(lambda w: jnp.ones((1024, 512)) @ w, **columns), (w,))}
    """)
    assert project.check("model.py", "--tpu", "v5e-8").targets["layer"]["matmul_flops"] == FULL // 8


def test_an_uneven_constraint_in_the_jit_that_made_the_weights_is_no_error(project):
    project.model(
        MESH
        + """
    def tpulint_targets():
        pin = lambda x: jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P("data", "model")))
        w = jax.jit(lambda: pin(jnp.zeros((512, 1))))()
        pinned = lambda x: pin(x).sum(), (jnp.ones((512, 1023)),)
        return {"made": (jnp.matmul, (jnp.ones((128, 512)), w)), "pinned": pinned}
    """
    )
    result = project.check("model.py", "--tpu", "v5e-8", "--select", "TPU701")
    assert (result.targets["made"]["matmul_flops"], result.alarms) == (2 * 128 * 256, [])


def test_a_batch_that_was_only_discovered_draws_notes(project):
    project.model("""
        @jax.jit
        def step(w, x):
            return jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
        if __name__ == "__main__":
            step(jnp.ones((4096, 4096)), jnp.ones((16, 4096)))
    """)
    found = [
        {finding["code"]: finding["severity"] for finding in lint("--tpu", "v5e-8", "model.py").findings("TPU7")}
        for lint in (project.check, project.observe)
    ]
    assert found == [dict.fromkeys(("TPU703", "TPU705"), severity) for severity in ("note", "warning")]


def test_a_batch_stays_split_through_an_earlier_jit_and_an_op_outside_one(project):
    project.model(
        """
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        mesh = jax.make_mesh((8,), ("data",), (AxisType.Auto,))
        w = jnp.zeros((1024, 256), device=NamedSharding(mesh, P()))
        images = jnp.zeros((4096, 32, 32), device=NamedSharding(mesh, P("data")))
        x = jax.jit(lambda images: images.reshape(4096, 1024))(images) / 255
        jax.jit(lambda w, x: x @ w)(w, x)
        """
    )
    targets = project.observe("--tpu", "v5e-8", "model.py").report["targets"]
    assert max(target["matmul_flops"] for target in targets) == 2 * 512 * 1024 * 256


def test_zeros_made_with_a_sharding_keep_it_without_a_run(project):
    project.model(
        """
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        rows = NamedSharding(jax.make_mesh((8,), ("rows",), (AxisType.Auto,)), P("rows"))
        jax.jit(lambda w, x: x @ w)(jnp.zeros((1024, 256), device=rows), jnp.zeros((128, 1024)))
        """
    )
    (target,) = project.check("--tpu", "v5e-8", "model.py").report["targets"]
    assert (target["mesh"], target["matmul_flops"]) == ({"rows": 8}, 2 * 128 * 128 * 256)
