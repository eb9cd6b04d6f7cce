"""A script sees the slice as it would a real one."""

import pytest

HEAD = """
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
"""


def passes(project, text, tpu, *options):
    """The script's own assertions are the test's. One that fails is reported at its line."""
    project.script(HEAD + text + "\nstep(x)\n")
    result = project.observe("--tpu", tpu, *options, "train.py")
    assert [(finding["line"], finding["message"]) for finding in result.findings("TPU00")] == []
    return result


@pytest.mark.parametrize(
    ("tpu", "kind", "second", "last", "gib"),
    [
        ("v5e-8", "TPU v5 lite", "coords=(1,0,0), core_on_chip=0", [1, 3, 0], 15.75),
        ("v3-8", "TPU v3", "coords=(0,0,0), core_on_chip=1", [1, 1, 0], 15.48),
        pytest.param("v5p-1024", "TPU v5", "coords=(1,0,0), core_on_chip=0", [7, 7, 7], 95.73, marks=pytest.mark.jaxes),
    ],
)
def test_a_device_describes_itself_as_a_tpu(project, tpu, kind, second, last, gib):
    script = f"""
import jax.extend
devices, backend = jax.devices("tpu"), jax.extend.backend.get_backend("tpu")
assert (backend.platform, jax.default_backend(), devices[-1].platform) == ("tpu",) * 3
assert devices[-1].device_kind == {kind!r} and "TFRT {kind}" in devices[-1].client.platform_version
assert repr(devices[1]) == "TpuDevice(id=1, process_index=0, {second})"
assert str(devices[0]) == "TPU_0(process=0,(0,0,0,0))"
assert devices[-1].coords == {last} and not hasattr(devices[-1], "slice_index")
assert len({{(*device.coords, device.core_on_chip) for device in devices}}) == jax.device_count("tpu")
before = devices[-1].memory_stats()
assert round(before["bytes_limit"] / 2**30, 2) == {gib}
rows = NamedSharding(Mesh(np.array(devices), "data"), P("data"))
held = jax.jit(lambda: jnp.zeros((len(devices), 2**20)), out_shardings=rows)()
assert devices[-1].memory_stats()["bytes_in_use"] - before["bytes_in_use"] == 4 * 2**20
"""
    passes(project, script, tpu)


@pytest.mark.jaxes
def test_a_mesh_follows_the_wiring(project):
    script = """
assert [device.id for device in mesh_utils.create_device_mesh((8,))] == [0, 1, 2, 3, 7, 6, 5, 4]
mesh = jax.make_mesh((8,), ("data",), (jax.sharding.AxisType.Auto,))
assert mesh.device_ids.tolist() == [0, 1, 2, 3, 7, 6, 5, 4]
assert int(jax.device_put(np.arange(8), NamedSharding(mesh, P("data"))).sum()) == 28
"""
    passes(project, script, "v5e-8")


def test_a_mesh_of_virtual_devices_follows_the_wiring(project):
    script = """
mesh = Mesh(mesh_utils.create_device_mesh((64, 8)), ("data", "model"))
assert sum(len({device.coords[axis] for device in mesh.devices[0]}) > 1 for axis in range(3)) == 1
mesh = Mesh(mesh.devices.T, ("model", "data"))
assert int(jax.device_put(np.arange(64), NamedSharding(mesh, P("data"))).sum()) == 2016
"""
    passes(project, script, "v5p-1024")


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("create_device_mesh((2, 32))", "Failed to find assignment"),
        ("create_hybrid_device_mesh((32,), (2,))", "does not have attribute slice_index"),
    ],
)
def test_a_mesh_that_the_slice_would_refuse_is_refused(project, call, reason):
    project.script(f"{HEAD}mesh_utils.{call}")
    (finding,) = project.observe("--tpu", "v4-128", "train.py").findings("TPU001")
    assert reason in finding["message"] and finding["line"] == 7
    assert ("on the real one" in str(finding)) == ("hybrid" not in call)


def test_no_mesh_is_refused_for_the_wiring_of_a_slice_that_was_not_named(project):
    project.model(f"{HEAD}mesh = Mesh(mesh_utils.create_device_mesh((2, 32)), ('a', 'b'))\nf = lambda x: x * mesh.size")
    assert project.targets("f(f32[8])", options=("--tpu", "v4")).findings("TPU00") == []


@pytest.mark.parametrize(("options", "seen"), [((), ("tpu", "tpu", "TPU v6 lite")), (("--execute",), ("cpu",) * 3)])
def test_a_library_sees_the_tpu_unless_it_is_orbax_or_really_runs(project, options, seen):
    for package in ("kernels", "orbax"):
        text = "import jax\nseen = jax.default_backend(), jax.devices()[0].platform, jax.devices()[0].device_kind\n"
        project.write(f"site-packages/{package}/probe.py", text)
    script = f"""
import runpy
assert runpy.run_path("site-packages/kernels/probe.py")["seen"] == {seen}
assert runpy.run_path("site-packages/orbax/probe.py")["seen"] == ("cpu",) * 3
"""
    passes(project, script, "v6e", *options)


@pytest.mark.jaxes
def test_the_services_around_a_run_do_nothing(project):
    script = """
import os, tracemalloc
from jax.experimental.compilation_cache import compilation_cache
assert not jax.distributed.is_initialized()
jax.distributed.initialize()
assert jax.distributed.is_initialized() and jax.process_count() == 1
compilation_cache.set_cache_dir("cache")
jax.config.update("jax_enable_compilation_cache", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.profiler.start_server(0)
jax.profiler.start_trace("profile")
with jax.profiler.trace("profile"), jax.profiler.StepTraceAnnotation("train", step_num=0):
    multihost_utils.sync_global_devices("start")
jax.profiler.stop_trace()
jax.profiler.stop_server()
assert multihost_utils.broadcast_one_to_all(np.int32(7)) == 7
assert multihost_utils.process_allgather(jnp.arange(3) + 1).tolist() == [[1, 2, 3]]
rows = NamedSharding(Mesh(np.array(jax.devices()), "data"), P("data"))
weights = jax.jit(lambda: jnp.ones((2**14, 2**13)), out_shardings=rows)()
tracemalloc.start()
assert multihost_utils.process_allgather(weights, tiled=True).shape == weights.shape
assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 100
jax.distributed.shutdown()
assert os.listdir() == ["train.py"]
"""
    passes(project, script, "v5e-8")


COMPILED = """
mesh = Mesh(np.array(jax.devices()), "data")
rows, everywhere = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())
def update(w, batch, scale):
    return w - scale * batch.T @ (batch @ w), batch + 1
w = jax.ShapeDtypeStruct((1024, 1024), jnp.float32)
batch = jax.ShapeDtypeStruct((128 * mesh.size, 1024), jnp.float32, sharding=rows)
lowered = jax.jit(update, donate_argnums=0, static_argnums=2, out_shardings=(everywhere, None)).lower(w, batch, 2)
compiled = lowered.compile(compiler_options={"xla_tpu_scoped_vmem_limit_kib": "98304"})
assert isinstance(lowered, jax.stages.Lowered) and isinstance(compiled, jax.stages.Compiled)
memory, w_bytes, batch_bytes = compiled.memory_analysis(), 4 * 1024 * 1024, 4 * 128 * 1024
assert memory.argument_size_in_bytes == memory.output_size_in_bytes == w_bytes + batch_bytes
assert (memory.alias_size_in_bytes, memory.host_temp_size_in_bytes) == (w_bytes, 0)
assert 1 <= compiled.cost_analysis()["flops"] / (4 * 128 * 1024 * 1024) < 1.01
assert compiled.input_shardings == ((everywhere, rows), {}) and compiled.output_shardings == (everywhere, rows)
assert compiled.input_formats[0][1].sharding == compiled.output_formats[1].sharding == rows
assert compiled.out_info[0].shape == (1024, 1024)
assert "stablehlo.dot_general" in lowered.as_text() and "HloModule jit_update" in compiled.as_text()
"""


@pytest.mark.jaxes
@pytest.mark.parametrize("tpu", ["v5e-8", "v5p-8192"])
def test_a_function_that_is_only_compiled_answers_and_is_a_target(project, tpu):
    target = passes(project, COMPILED, tpu).targets["update"]
    assert target["matmul_flops"] == 4 * 128 * 1024 * 1024


def test_a_compiled_function_answers_in_a_file_that_is_checked(project):
    targets = "def tpulint_targets():\n    return {'update': (lambda *args: compiled(*args), (w, batch))}"
    project.script(f"{HEAD}{COMPILED}\n{targets}")
    assert project.check("--tpu", "v5e-8", "train.py").targets["update"]["matmul_flops"] == 4 * 128 * 1024 * 1024


def test_a_compiled_function_takes_what_its_formats_placed_and_is_one_target(project):
    calls = """
state = jax.device_put(jnp.zeros(w.shape), compiled.input_formats[0][0])
for _ in range(3):
    state, result = compiled(state, np.zeros(batch.shape, "float32"))
assert result.sharding == rows
try:
    compiled(state, np.zeros((8, 1024), "float32"))
except TypeError as error:
    assert "'batch' compiled with float32[1024,1024] and called with float32[8,1024]" in str(error)
else:
    raise AssertionError
"""
    targets = passes(project, COMPILED + calls, "v5e-8").targets
    assert (set(targets), targets["update"]["calls"]) == ({"update", "<lambda>"}, 3)


def test_a_compiled_function_computes_under_execute(project):
    passes(project, "assert step.lower(x).compile()(x)[0, 0] == 128", "v5e", "--execute")


@pytest.mark.jaxes
def test_a_pallas_kernel_compiles(project):
    script = """
from jax.experimental import pallas as pl
def kernel(x, out):
    out[...] = x[...] @ x[...]
compiled = jax.jit(lambda x: pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)).lower(x).compile()
assert compiled.cost_analysis()["flops"] == 2 * 128**3
assert compiled.memory_analysis().output_size_in_bytes == x.nbytes
assert "tpu_custom_call" in compiled.as_text()
"""
    passes(project, script, "v5e")


@pytest.mark.jaxes
@pytest.mark.nnx
def test_an_nnx_function_compiles(project):
    script = """
from flax import nnx
@nnx.jit
def apply(model, x):
    return model(x)
compiled = apply.lower(nnx.Linear(128, 256, use_bias=False, rngs=nnx.Rngs(0)), x).compile()
assert compiled.memory_analysis().argument_size_in_bytes == 4 * 128 * (256 + 128)
"""
    assert passes(project, script, "v5e").targets["apply"]["matmul_flops"] == 2 * 128 * 128 * 256
