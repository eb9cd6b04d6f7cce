"""Which collectives hide behind work, and what they cost between slices."""

import jax
import pytest
from jax import lax

from tpulint.base.errors import UsageError
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing import fitted
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.flatten import Placement, to_program

HIDDEN = 1 - fitted.UNHIDDEN_SHARE


def priced(function, *arguments, tpu="v5e-16", axes=(("x", 16),)):
    closed = jax.make_jaxpr(function, axis_env=axes)(*arguments)
    return Timeline(to_program(closed, placement=Placement(bound_axes=axes)), find_chip(tpu))


def hidden_shares(timeline):
    return [kernel.hidden_seconds / kernel.network_seconds for kernel, _ in timeline.kernels() if kernel.is_transfer]


def gathered(shard):
    return lax.all_gather(shard, "x", tiled=True)


def test_a_gather_hides_only_behind_work_that_does_not_need_it(bf16):
    timeline = priced(lambda x, a, b: x @ gathered(a) @ gathered(b), bf16(16384, 4096), *[bf16(256, 4096)] * 2)
    assert hidden_shares(timeline) == pytest.approx([0, HIDDEN])
    work = sum(kernel.seconds for kernel, _ in timeline.kernels() if not kernel.is_transfer)
    assert timeline.seconds == pytest.approx(work + timeline.network_seconds)


def test_a_loop_gathers_the_next_layers_weights_but_waits_for_its_activations(bf16):
    def layers(x, weights):
        return lax.scan(lambda x, w: ((gathered(x) @ gathered(w))[:1024] * 2, None), x, weights)[0]

    timeline = priced(layers, bf16(1024, 4096), bf16(4, 256, 4096))
    assert hidden_shares(timeline) == pytest.approx([0, HIDDEN])


def test_work_hides_no_more_than_its_own_time(bf16):
    timeline = priced(lambda x, a, b: (x @ x, gathered(a), gathered(b)), bf16(1024, 1024), *[bf16(4096, 4096)] * 2)
    work = timeline.seconds - timeline.network_seconds
    assert timeline.hidden_network_seconds == pytest.approx(HIDDEN * (work - fitted.COLD_START_SECONDS))


@pytest.mark.parametrize(("tpu", "share"), [("v5e-16", 0), ("tpu7x-16", 1)])
def test_a_sum_holds_up_the_core_unless_a_sparse_core_takes_it(tpu, share, bf16):
    timeline = priced(lambda x, g: (x @ x, lax.psum(g, "x")), bf16(8192, 8192), bf16(1024, 1024), tpu=tpu)
    assert hidden_shares(timeline) == pytest.approx([share])


def test_only_the_axis_that_spans_slices_uses_the_data_centre_network(bf16):
    def between_slices(*names):
        axes = ("slice", 4), ("chip", 16)
        timeline = priced(lambda g: lax.psum(g, names), bf16(32768, 32768), tpu="4xv5e-16", axes=axes)
        return sum(kernel.dcn_seconds for kernel, _ in timeline.kernels())

    whole = 2 * 2**31 * 3 / 4 / (25e9 / 8)
    assert between_slices("chip") == 0
    assert (between_slices("slice"), between_slices("slice", "chip")) == pytest.approx((whole, whole / 16), rel=0.01)


def test_the_names_of_several_slices():
    chip = find_chip("4xv5e-256")
    assert (chip.slice, chip.devices, chip.slices, chip.topology) == ("4xv5e-256", 1024, 4, (16, 16))
    assert find_chip("1xv5e-8") == find_chip("v5e-8") and find_chip("2xtpu7x-8").devices == 16
    for name, reason in (("4xv5e", "size of each slice"), ("0xv5e-8", "from 1 to"), ("2xv5e-7", "no slice")):
        with pytest.raises(UsageError, match=reason):
            find_chip(name)


def test_a_hybrid_mesh_decides_which_axis_spans_the_slices(project):
    project.script("""
from jax.experimental import mesh_utils
from jax.sharding import Mesh, PartitionSpec as P
assert [device.slice_index for device in jax.devices()] == [0] * 4 + [1] * 4
assert jax.devices()[5].coords == jax.devices()[1].coords
mesh = Mesh(mesh_utils.create_hybrid_device_mesh((4, 1), (1, 2)), ("model", "data"))
sums = lambda g: (jax.lax.psum(g, "model"), jax.lax.psum(g, "data"))
jax.jit(jax.shard_map(sums, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False))(jnp.zeros((2048, 2048)))
""")
    (target,) = (each for each in project.observe("--tpu", "2xv5e-4", "train.py").targets.values() if each["mesh"])
    slow, fast = target["collectives"]
    assert (target["slice"], slow["axes"], fast["axes"]) == ("2xv5e-4", {"data": 2}, {"model": 4})
    assert slow["seconds"] > 5 * fast["seconds"]
