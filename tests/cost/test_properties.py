import jax
import jax.numpy as jnp
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tpulint.cost.breakdown import Breakdown, Cost
from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.timeline import Timeline
from tpulint.hardware.chips import CHIPS
from tpulint.ir.matmul import Matmul
from tpulint.ir.program import Frame, Tensor
from tpulint.protocol.messages import Trace
from tpulint.rules.recompiles.buckets import propose_buckets
from tpulint.worker.tracing.frameworks import Call
from tpulint.worker.tracing.tracer import trace_here

sizes, chips = st.integers(1, 5000), st.sampled_from(CHIPS)


@given(st.lists(st.integers(0, 600), max_size=4), st.sampled_from([4, 8, 16, 32, 64]), chips)
def test_an_array_never_shrinks_and_ignores_the_order_of_its_axes(shape, bits, chip):
    tensor = Tensor(0, tuple(shape), "", bits)
    assert tensor.data_bytes <= hbm_bytes(tensor, chip) == hbm_bytes(tensor._replace(shape=tuple(shape[::-1])), chip)


@given(sizes, sizes, sizes, chips)
def test_a_matmul_never_shrinks_whichever_side_the_weight_is(m, k, n, chip):
    assert Matmul(m, k, n).flops <= padded_flops(Matmul(m, k, n), chip)
    assert chip.holds_weights or padded_flops(Matmul(m, k, n), chip) == padded_flops(Matmul(n, k, m), chip)


@given(sizes, sizes, sizes, st.sampled_from([0.25, 1, 2.25, 9, 49]), st.integers(1, 32), chips)
def test_a_convolution_never_shrinks(m, k, n, taps, groups, chip):
    convolution = Matmul(m, k, n, 16, True, taps, groups)
    assert convolution.flops <= padded_flops(convolution, chip)


@given(sizes, st.integers(1, 2000), st.integers(1, 16), st.integers(1, 8))
def test_buckets_hold_every_size_at_the_padding_that_they_state(low, extent, step, most):
    declared = range(low, low + extent + 1, step)
    for plan in propose_buckets(declared, most):
        padded = [min(bucket for bucket in plan.sizes if bucket >= size) for size in declared]
        assert len(plan.sizes) <= most
        assert abs(plan.padding - (1 - sum(declared) / sum(padded))) < 1e-9


LAYERS = {
    "dense": lambda x, size: x @ jnp.ones((x.shape[1], size), x.dtype),
    "looped": lambda x, size: jax.lax.fori_loop(0, 3, lambda _, x: x @ (x.T @ x), x),
    "softmax": lambda x, size: jax.nn.softmax(x),
    "joined": lambda x, size: jnp.concatenate([x, x[:, :size]], 1),
    "transposed": lambda x, size: jnp.tanh(x.T),
    "sorted": lambda x, size: jnp.sort(x),
}


@settings(max_examples=40)
@example(1, [("looped", 1)], True, CHIPS[-1])
@given(sizes, st.lists(st.tuples(st.sampled_from(sorted(LAYERS)), sizes), min_size=1, max_size=5), st.booleans(), chips)
def test_the_parts_of_a_step_add_up_to_its_totals(rows, layers, with_gradient, chip):
    def model(x):
        for name, size in layers:
            x = LAYERS[name](x, size)
        return x.sum()

    step = jax.value_and_grad(model) if with_gradient else model
    call = Call(lambda: step, (jax.ShapeDtypeStruct((rows, 300), "bfloat16"),), {})
    trace = trace_here(Trace("t", __file__, "declared", Frame(__file__, 1)), call, train=False)
    timeline = Timeline(trace.program, chip)
    breakdown, seconds = Breakdown(timeline), pytest.approx(timeline.seconds)
    totals = timeline.matmul_flops, timeline.padded_matmul_flops, timeline.traffic_bytes, seconds
    for parts in (breakdown.lines, breakdown.kernels):
        whole = sum(parts.values(), Cost())
        assert (whole.flops, whole.padded_flops, whole.traffic_bytes, whole.seconds) == totals
        assert all(0 <= part.flops <= part.padded_flops and part.seconds >= 0 for part in parts.values())
    assert sum(held.bytes for held in breakdown.at_peak) == timeline.memory.peak_bytes >= timeline.argument_bytes
    assert (sum(timeline.bound_shares.values()), 0 <= timeline.mxu_use <= 1) == (pytest.approx(1), True)
