"""What differs most between the versions of jax that tpulint supports."""

import importlib.metadata
import json
import tomllib

import pytest
from packaging.requirements import Requirement

from tpulint.worker.compat.flax_versions import pair_advice
from tpulint.worker.compat.version import OLDEST, jax_version

pytestmark = pytest.mark.jaxes
FLOPS = 2 * 128 * 256 * 256

PMAP = """
import functools
from flax import jax_utils
@functools.partial(jax.pmap, axis_name="batch", in_axes=(0, 0, None, None), out_axes=(0, None),
                   static_broadcasted_argnums=3, donate_argnums=0)
def update(state, batch, rate, flag, *, offset):
    assert flag == "static" and batch.shape == (128, 256)
    mean = jax.lax.pmean((batch @ state["w"]).mean(), "batch")
    return {"w": state["w"] + rate * mean + offset}, mean
count = jax.device_count()
state = jax_utils.replicate({"w": jnp.ones((256, 256))})
for _ in range(3):
    state, mean = update(state, np.ones((count, 128, 256), "float32"), 0.0, "static", offset=np.ones(count))
assert (state["w"].shape, mean.shape) == ((count, 256, 256), ())
"""


@pytest.mark.parametrize("tpu", ["v5e-8", "v5p-1024"])
def test_a_pmap_is_one_step(project, tpu):
    project.script(PMAP)
    result = project.observe("--tpu", tpu, "train.py")
    target = result.targets["update"]
    # The newer pmap compiles again for its own results, which lie on another mesh than Flax's copies.
    compiles = 2 if jax_version() >= (0, 10) else 1
    assert (target["calls"], target["compiles"], target["matmul_flops"]) == (3, compiles, FLOPS)
    assert result.findings("TPU00") == []


def test_a_pmap_computes_under_execute(project):
    project.script(PMAP + "assert (mean, jax_utils.unreplicate(state)['w'][0, 0]) == (3 * 256, 4)\n")
    assert project.observe("--tpu", "v5e-4", "--execute", "train.py").findings("TPU00") == []


def test_a_pmap_is_compiled_ahead_of_time(project):
    project.script("""
        batch = {"x": np.ones((4, 128, 128), "float32")}
        mapped = jax.pmap(lambda batch: {"y": batch["x"] @ batch["x"]})
        compiled = mapped.lower(batch).compile()
        assert compiled.memory_analysis().argument_size_in_bytes == x.nbytes
        assert compiled(batch)["y"].shape == (4, 128, 128)
    """)
    result = project.observe("--tpu", "v5e-4", "train.py")
    assert [target["matmul_flops"] for target in result.targets.values()] == [2 * 128**3]


@pytest.mark.nnx
def test_an_nnx_model_with_sharding_metadata_needs_no_mesh(project):
    project.model("""
        from flax import nnx
        def apply(x):
            init = nnx.with_partitioning(nnx.initializers.zeros_init(), (None, "model"))
            return nnx.Linear(256, 256, kernel_init=init, rngs=nnx.Rngs(0))(x)
    """)
    assert project.targets("apply(f32[128, 256])").targets["apply(f32[128, 256])"]["matmul_flops"] == FLOPS


def test_a_pmap_is_checked_for_one_device(project):
    project.model("step = jax.pmap(lambda x, w: jax.lax.psum(x @ w, 'i'), 'i', in_axes=(0, None))")
    (target,) = project.targets("step(f32[8, 128, 256], f32[256, 256])", options=("--tpu", "v5e-8")).targets.values()
    assert (target["matmul_flops"], target["network_seconds"] > 0) == (FLOPS, True)


@pytest.mark.nnx
def test_an_nnx_step_on_explicit_axes_is_run(project):
    project.script("""
        import optax
        from flax import nnx
        from jax.sharding import AxisType, PartitionSpec
        jax.set_mesh(jax.make_mesh((8,), ("data",), (AxisType.Explicit,)))
        model = nnx.Linear(256, 256, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
        @nnx.jit
        def train(model, optimizer, batch):
            optimizer.update(model, nnx.grad(lambda model: (model(batch) ** 2).mean())(model))
        for _ in range(3):
            train(model, optimizer, jax.device_put(np.ones((8 * 128, 256), "float32"), PartitionSpec("data")))
    """)
    target = project.observe("--tpu", "v5e-8", "train.py").targets["train"]
    assert (target["calls"], target["role"], target["matmul_flops"]) == (3, "training", 2 * FLOPS)


@pytest.mark.parametrize(
    ("line", "name", "last"),
    [
        ("jax.tree_map(abs, x)", "jax.tree_map", "0.5.3"),
        ("from jax.experimental.maps import xmap", "jax.experimental.maps", "0.4.30"),
        ("from jax.random import KeyArray", "jax.random.KeyArray", "0.4.23"),
    ],
)
def test_a_removed_name_is_told_with_the_last_jax_that_has_it(project, line, name, last):
    project.script(line)
    (finding,) = project.observe("train.py").findings("TPU001")
    assert finding["help"].startswith(f"jax has `{name}` up to {last}, and this is ")
    assert f"tpulint needs jax {OLDEST} or later" in finding["help"]


def test_a_name_that_a_supported_jax_has_leads_to_that_jax(project):
    project.model("def f(x):\n    return jax.lax.zeros_like_array(x) + x")
    found = [finding["help"] for finding in project.targets("f(f32[8])").findings("TPU001")]
    advice = (
        f"jax has `jax.lax.zeros_like_array` up to 0.8.3, and this is {importlib.metadata.version('jax')}: "
        "replace it, or name an interpreter that has jax 0.8.3 with --python"
    )
    assert found == [advice] * (jax_version() > (0, 8, 3))


def test_installing_tpulint_asks_for_no_version_of_jax_and_nothing_that_does(checkout):
    wanted = map(Requirement, tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["dependencies"])
    for requirement in wanted:
        if requirement.name == "jax":
            assert not requirement.specifier
        else:
            needs = {Requirement(each).name for each in importlib.metadata.requires(requirement.name) or ()}
            assert needs.isdisjoint({"jax", "jaxlib", "flax"})


def test_the_flax_extra_stops_at_the_newest_jax_that_flax_works_with(checkout):
    extra = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["optional-dependencies"]["flax"]
    (bound,) = (each.specifier for each in map(Requirement, extra) if each.name == "jax")
    table = json.loads((checkout / "tpulint/worker/compat/flax_versions.json").read_text())
    assert list(bound.filter(table["tried"].split()))[-1] == list(table["works"].values())[-1].split()[-1]


@pytest.mark.parametrize(
    ("flax", "jax", "ways"),
    [
        ("0.12.12", "0.12.2", "this flax works with jax 0.11.1 to 0.12.1 (pip install jax==0.12.1)"),
        ("0.8.5", "0.7.2", "this jax works with flax 0.10.2 to 0.12.0 (pip install flax==0.12.0)"),
        ("0.8.5", "9.0.0", "the newest pair known to work is: pip install flax==0.12.12 jax==0.12.1"),
        ("0.12.8", "0.10.2", None),
    ],
)
def test_a_broken_pair_is_told_with_the_versions_that_work(flax, jax, ways):
    assert pair_advice(flax, jax, "py") == (
        f"flax {flax} does not work with jax {jax} under py: {ways}" if ways else ""
    )


def test_the_installed_flax_traces_or_is_told_in_one_line(project):
    project.model("from flax import nnx\ndef f(x):\n    return nnx.Linear(8, 8, rngs=nnx.Rngs(0))(x)")
    try:
        is_broken = not importlib.import_module("flax.nnx")
    except ImportError:
        is_broken = True
    lines = project.run("model.py", "--target", "f(f32[8, 8])", "--output-format", "concise").out.splitlines()
    flax, jax = map(importlib.metadata.version, ("flax", "jax"))
    told = [line for line in lines if f"flax {flax} does not work with jax {jax}" in line and "pip install" in line]
    assert (len(told), "Traced 1 of 1" in lines[-1]) == (is_broken, not is_broken)
