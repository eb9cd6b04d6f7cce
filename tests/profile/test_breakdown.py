"""The sums by line and by module, on programs traced in this process."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from tpulint.cost.breakdown import Breakdown
from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.worker.tracing.frameworks import Call
from tpulint.worker.tracing.tracer import trace_here


class BriefEstimate(Timeline):
    # pytest prints the arguments of a test that fails, and a whole plan is far too long for that.
    __repr__ = object.__repr__


def priced(build, *args, train=False):
    trace = trace_here(Trace("t", __file__, "declared", Frame(__file__, 1)), Call(build, args, {}), train=train)
    assert trace.failure is None
    timeline = BriefEstimate(trace.program, find_chip("v5e"))
    return timeline, Breakdown(timeline)


def flops_by_name(modules):
    return {"/".join(path): cost.flops for path, cost in modules.items() if cost.flops}


class Block(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x):
        y = nn.gelu(nn.Dense(self.hidden)(nn.LayerNorm()(x)))
        return x + nn.Dense(256)(y)


class Stack(nn.Module):
    @nn.compact
    def __call__(self, x):
        for hidden in (300, 300, 512, 300):
            x = Block(hidden)(x)
        return x


@pytest.fixture(scope="module")
def trained(bf16):
    return priced(Stack, bf16(1024, 256), train=True)


@pytest.mark.parametrize("view", ["lines", "modules", "folded_modules", "kernels"])
def test_each_view_adds_up_to_the_step_with_the_costliest_first(trained, view):
    timeline, breakdown = trained
    costs = list(getattr(breakdown, view).values())
    assert sum(cost.seconds for cost in costs) == pytest.approx(timeline.seconds)
    assert sum(cost.useful_seconds for cost in costs) == pytest.approx(timeline.mxu_use * timeline.seconds)
    assert sum(cost.flops for cost in costs) == timeline.matmul_flops
    assert sum(cost.padded_flops for cost in costs) == timeline.padded_matmul_flops
    assert sum(cost.traffic_bytes for cost in costs) == timeline.traffic_bytes
    assert costs == sorted(costs, key=lambda cost: -cost.seconds)


def test_both_passes_of_a_module_are_one_row_and_equal_layers_fold(trained):
    _, breakdown = trained
    narrow, wide = (3 * 2 * 1024 * 256 * hidden for hidden in (300, 512))
    assert flops_by_name(breakdown.folded_modules) == {
        "Stack/Block_{0..1,3}/Dense_0": 3 * narrow,
        "Stack/Block_{0..1,3}/Dense_1": 3 * narrow,
        "Stack/Block_2/Dense_0": wide,
        "Stack/Block_2/Dense_1": wide,
    }
    dense = breakdown.modules["Stack", "Block_1", "Dense_0"]
    assert 0 < dense.backward_seconds < dense.seconds
    assert dense.padding > 0 == breakdown.modules["Stack", "Block_2", "Dense_0"].padding


def test_the_arrays_at_the_peak_add_up_and_group_across_layers(trained):
    timeline, breakdown = trained
    assert sum(held.bytes for held in breakdown.at_peak) == timeline.memory.peak_bytes
    weights = {held.array: held for held in breakdown.at_peak if held.name.endswith("Dense_0.kernel")}
    assert (weights["f32[256,300]"].copies, weights["f32[256,512]"].copies) == (3, 1)
    assert weights["f32[256,300]"].name.endswith("Block_*.Dense_0.kernel")
    assert weights["f32[256,512]"].name.endswith("Block_2.Dense_0.kernel")


def test_each_matmul_keeps_its_line_and_a_loop_is_multiplied_in(bf16):
    def cell(x, w, v):
        y = x @ w
        return y @ v

    def unrolled(x, w, v):
        return jax.lax.scan(lambda x, _: (jax.checkpoint(cell)(x, w, v), None), x, length=7)[0]

    timeline, breakdown = priced(lambda: unrolled, bf16(65536, 1024), bf16(1024, 128), bf16(128, 1024))
    first = cell.__code__.co_firstlineno
    flops = {line.number - first: cost.flops for line, cost in breakdown.lines.items() if cost.flops}
    assert flops == dict.fromkeys((1, 2), 7 * 2 * 65536 * 1024 * 128)
    assert list(flops_by_name(breakdown.modules)) == ["unrolled/cell"]
    assert breakdown.seconds_under[__file__, first + 5] == pytest.approx(timeline.seconds)


@pytest.mark.nnx
def test_nnx_layers_are_named_after_their_attributes(bf16):
    from flax import nnx

    class Mlp(nnx.Module):
        def __init__(self):
            self.up = nnx.Linear(128, 512, rngs=nnx.Rngs(0))
            self.down = nnx.Linear(512, 256, rngs=nnx.Rngs(0))

        def __call__(self, x):
            y = self.down(self.up(x))
            return jnp.einsum("ab,cb->ac", y, y)

    _, breakdown = priced(Mlp, bf16(64, 128))
    expected = {"Mlp/up": 2 * 64 * 128 * 512, "Mlp/down": 2 * 64 * 512 * 256, "Mlp": 2 * 64 * 64 * 256}
    assert flops_by_name(breakdown.modules) == expected


def test_a_path_has_every_attribute_on_the_way_in_both_passes(bf16):
    class Mixer(eqx.Module):
        query: eqx.nn.Linear
        key: eqx.nn.Linear

        def __call__(self, x):
            q, k = (jax.vmap(layer)(x) for layer in (self.query, self.key))
            return q @ k.T @ x

    class Tower(eqx.Module):
        floors: list

        def __call__(self, x):
            for floor in self.floors:
                x = floor(x)
            return x

    def build():
        def layer():
            return eqx.nn.Linear(128, 256, use_bias=False, key=jax.random.key(0))

        return Tower([Mixer(layer(), layer()) for _ in range(2)])

    flops = flops_by_name(priced(build, bf16(64, 128), train=True)[1].modules)
    assert set(flops) == {"Tower/floors.{0..1}", "Tower/floors.{0..1}/query", "Tower/floors.{0..1}/key"}
    # The first floor needs no gradient for its input.
    assert flops["Tower/floors.{0..1}/query"] == flops["Tower/floors.{0..1}/key"] == 5 * 2 * 64 * 128 * 256


def test_transformations_leave_no_mark_on_a_path(bf16):
    class Net(eqx.Module):
        linear: eqx.nn.Linear

        def __call__(self, x):
            with jax.named_scope("mix"):
                x = x @ x.T @ x
            return jax.vmap(self.linear)(x)

    _, breakdown = priced(lambda: Net(eqx.nn.Linear(256, 128, key=jax.random.key(0))), bf16(64, 256), train=True)
    assert {name.lower() for name in flops_by_name(breakdown.modules)} == {"mix", "net/linear"}
