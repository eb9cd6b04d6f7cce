from hypothesis import given
from hypothesis import strategies as st

from tpulint.cost.buckets import propose_buckets
from tpulint.cost.chips import CHIPS
from tpulint.cost.layout import hbm_bytes
from tpulint.cost.mxu import Matmul, padded_flops
from tpulint.graph import Tensor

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
