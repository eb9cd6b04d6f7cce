"""Pins the hooks in `worker/compat/`, so that a jax which drops one fails here. `tests/run` checks that they behave."""

import functools
import inspect
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import cloud_tpu_init, pjit
from jax._src.lax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpulint.hardware.chips import published_chip
from tpulint.worker.compat import arrays, devices, dispatch, jaxprs, names, pallas, pmap, stacks
from tpulint.worker.compat.version import jax_version
from tpulint.worker.compiling.lowering import lower
from tpulint.worker.runtime.equations import all_equations
from tpulint.worker.tracing.calls import trace_call
from tpulint.worker.tracing.frameworks import Call

pytestmark = pytest.mark.jaxes
X = np.ones((16, 128), "float32")


@pytest.fixture
def restored(monkeypatch):
    """Names an attribute to put back after the test."""
    return lambda owner, name: monkeypatch.setattr(owner, name, getattr(owner, name))


def one_device():
    return names.make_single_device_sharding(jax.devices()[0])


def one_device_mesh(axis):
    return Mesh(np.array(jax.devices()[:1]), (axis,))


def test_the_replaced_functions_have_the_expected_parameters():
    if jax_version() >= (0, 9, 2):
        assert len(inspect.signature(pjit._run_python_pjit).parameters) == 5
    given = inspect.signature(pjit._pjit_call_impl_python).parameters
    assert {"jaxpr", "in_shardings", "out_shardings", "donated_invars", "ctx_mesh"} <= set(given)


def test_an_assembled_array_can_be_weak_and_uncommitted():
    array = arrays.assemble(jax.typeof(1.0), one_device(), np.zeros, committed=False)
    assert (type(array), array.weak_type, array.committed) == (arrays.ARRAY_TYPE, True, False)


def test_an_assembled_key_keeps_its_type_and_its_attributes():
    aval = jax.typeof(jax.random.key(0))
    key = arrays.assemble(aval, one_device(), np.zeros, committed=False)
    arrays.attributes_of(key)["seen"] = arrays.attributes_of(X)["seen"] = True
    assert (key.dtype, key.shape) == (aval.dtype, ())
    assert ("seen" in arrays.attributes_of(key), "seen" in arrays.attributes_of(X)) == (True, False)


def test_a_sharded_fill_is_intercepted(restored):
    restored(lax, "full")
    seen = []
    arrays.intercept_sharded_fills(lambda like, sharding: seen.append(like.shape))
    jnp.zeros((4, 2), device=NamedSharding(one_device_mesh("x"), PartitionSpec("x")))
    assert seen == [(4, 2)]


def test_device_put_is_intercepted_leaf_by_leaf(restored):
    restored(jax, "device_put")
    arrays.intercept_device_put(lambda leaf: leaf == 1, lambda real, leaf, device: device)
    assert jax.device_put([(1, 2), 3], ["a", None]) == [("a", "a"), None]


def test_an_eager_primitive_is_marked():
    assert jax._src.dispatch.xla_primitive_callable(jax.lax.neg_p)._apply_primitive


def test_a_tracer_leads_to_its_equation_and_its_line():
    def function(x):
        indices = jax.lax.top_k(x, 2)[1]
        assert dispatch.is_tracing() and jaxprs.equation_of(x) is None
        assert (jaxprs.equation_of(indices).primitive.name, jaxprs.result_index(indices)) == ("top_k", 1)
        assert jaxprs.operands_of(indices)[0] is x
        assert function.__code__ in dict(jaxprs.traced_stack(jaxprs.equation_of(indices)))

    jax.make_jaxpr(function)(X)
    assert not dispatch.is_tracing()


def test_dead_code_is_found():
    jaxpr = jax.make_jaxpr(lambda x, y: (-x, -y)[1])(X, X).jaxpr
    live = jaxprs.without_dead_code(jaxpr)
    assert (len(live.eqns), len(live.invars), list(jaxprs.used_inputs(jaxpr))) == (1, 2, [False, True])


def test_a_jaxpr_is_rebuilt_with_or_without_constants():
    closed = jax.make_jaxpr(lambda x: -x + X)(X)
    for jaxpr in (closed, closed.jaxpr):
        inner, consts = jaxprs.open_jaxpr(jaxpr)
        rebuilt = jaxprs.rebuilt_jaxpr(jaxpr, inner.eqns[:1], consts)
        assert (type(rebuilt), len(rebuilt.eqns), len(jaxprs.open_jaxpr(rebuilt)[1])) == (type(jaxpr), 1, len(consts))


def test_the_functions_that_are_looked_for_in_a_stack_exist():
    folder = Path(stacks.JAX_FOLDER, "_src")
    files = ("pjit", "stages", "traceback_util", "numpy/util", "numpy/array_methods", "pallas/pallas_call")
    paths = [
        *(folder / f"{file}.py" for file in files),
        folder / "pmap.py" if jax_version() >= (0, 10) else pmap.__file__,
    ]
    defined = {name for path in paths for name in re.findall(r"def (\w+)", Path(path).read_text())}
    wanted = {*stacks.PLUMBING, *stacks.KERNEL_LAUNCHERS}
    assert wanted | {stacks.ITEM, stacks.TYPE_PROMOTION, stacks.PMAP_BODY} <= defined


def test_the_frame_of_pmap_gives_the_mapped_function(monkeypatch):
    monkeypatch.setattr(jax, "pmap", jax.pmap)
    pmap.modernise_pmap()
    found = []

    def mapped(x):
        frame = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_filename.endswith(stacks.PMAP_FILES):
                found.append(stacks.pmapped_function(frame.f_locals))
        return x

    jax.pmap(mapped)(X[:1])
    assert mapped in found


@pytest.mark.skipif(not hasattr(pltpu, "get_tpu_info"), reason="this jax has no get_tpu_info")
def test_pallas_alone_sees_the_tpu_and_only_for_a_while():
    with devices.fake_tpu_for_pallas(published_chip("v5p")):
        info = pltpu.get_tpu_info()
        assert (info.chip_version.value, info.num_cores, jax.devices()[0].device_kind) == ("v5p", 2, "cpu")
    assert "num_cores" not in vars(jax.Device)


def test_a_mesh_is_typed_as_the_tpu(restored):
    restored(vars(Mesh)["abstract_mesh"], "func")
    devices.type_meshes_as(published_chip("v5p"))
    device = one_device_mesh("typed_as_v5p").abstract_mesh.abstract_device
    assert (device.device_kind, device.num_cores) == ("TPU v5", 2)


def test_lowering_claims_a_tpu_host_only_for_a_while():
    before = cloud_tpu_init.running_in_cloud_tpu_vm
    with devices.lowering_for_installed_libtpu():
        assert cloud_tpu_init.running_in_cloud_tpu_vm is True
    assert cloud_tpu_init.running_in_cloud_tpu_vm is before


@pytest.mark.parametrize("has_mesh", [True, False])
def test_a_jaxpr_is_lowered_for_other_devices(has_mesh):
    """The CPU stands in for the devices that only libtpu can describe."""
    sharding = NamedSharding(one_device_mesh("x"), PartitionSpec("x"))
    step = jax.jit(lambda x: jax.lax.with_sharding_constraint(x + X, sharding) if has_mesh else x + X)
    traced = trace_call(Call(lambda: step, (X,)), train=False, build=lambda make: make())
    assert lower(traced, lambda count: jax.devices()).compile()(X)[0][0, 0] == 2


def test_a_kernel_gives_its_blocks_and_its_copies():
    def kernel(x, out):
        pltpu.sync_copy(x.at[0, :8], out)

    call = functools.partial(pl.pallas_call, kernel, jax.ShapeDtypeStruct((2, 8, 128), "float32"), grid=(2,))
    specs = {
        "in_specs": [pl.BlockSpec(memory_space=pl.ANY)],
        "out_specs": pl.BlockSpec((None, 8, 128), lambda i: (i, 0, 0), pipeline_mode=pl.Buffered(1)),
    }
    equations = {each.primitive.name: each for each in all_equations(jax.make_jaxpr(call(**specs))(X[None]).jaxpr)}
    source, result = pallas.kernel_call_of(equations["pallas_call"]).specs
    assert (source.space, *result[1:]) == ("hbm", (None, 8, 128), (2, 8, 128), "vmem", 1)
    ends, is_remote = pallas.dma_ends(equations["dma_start"])
    assert [(end.shape, whole.shape) for end, whole in ends] == [((8, 128), (1, 16, 128)), ((8, 128), (8, 128))]
    assert not is_remote
