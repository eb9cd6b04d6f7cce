"""Sorts JAX's primitives into the kinds of work that the cost model tells apart."""

from tpulint.ir.pallas import PARAMETER as KERNEL
from tpulint.ir.program import Op

COUNTED = ("matmul", "reshape", "transpose", "concatenate", "elementwise", "reduction", "gather")
"""The kinds that every report counts, even at zero."""

_PRIMITIVES = {
    "matmul": "dot_general ragged_dot ragged_dot_general conv_general_dilated pallas_dot",
    "reshape": "reshape squeeze expand_dims einshape_lo",
    "transpose": "transpose",
    "concatenate": "concatenate stack",
    "elementwise": """
        abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e
        bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type cos cosh cospi digamma div eq eq_to
        erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igamma_grad_a igammac imag integer_pow
        is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to max min mul mulhi ne neg nextafter not
        one_minus_square or polygamma polynomial population_count pow real reduce_precision
        regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical
        sign sin sinh sinpi sqrt square sub tan tanh tanpi xor zeta
        pack_elementwise reciprocal stochastic_round unpack_elementwise""",
    "reduction": """
        argmax argmin cumlogsumexp cummax cummin cumprod cumsum reduce reduce_and reduce_max reduce_min reduce_or
        reduce_prod reduce_sum reduce_window reduce_window_max reduce_window_min reduce_window_sum reduce_xor
        select_and_gather_add select_and_scatter select_and_scatter_add""",
    "gather": "gather",
    "scatter": "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max dynamic_update_slice",
    "sort": "approx_top_k sort top_k",
    "slice": "slice dynamic_slice split unstack pad rev roll",
    "broadcast": "broadcast_in_dim iota tile repeat empty empty2 axis_index",
    "random": """
        random_bits random_clone random_fold_in random_seed random_split random_unwrap random_wrap rng_bit_generator
        rng_uniform threefry2x32 prng_random_bits""",
    "collective": """
        all_gather all_gather_invariant all_gather_reduced all_to_all pmax pmin ppermute psum psum_invariant
        ragged_all_to_all reduce_scatter unreduced_psum unreduced_reduce_scatter""",
    # These compile to nothing on one device.
    "marker": """
        copy device_put layout_constraint mesh_cast name optimization_barrier pbroadcast pvary reshard
        sharding_constraint stage stop_gradient""",
}
_KINDS = {primitive: kind for kind, primitives in _PRIMITIVES.items() for primitive in primitives.split()}


def kind_of(op: Op) -> str:
    """One of the kinds above, `control` for an op that only runs its bodies, `pallas` for a kernel, or `unpriced`."""
    return _KINDS.get(op.primitive) or ("control" if op.bodies else "pallas" if KERNEL in op.params else "unpriced")


def is_collective(primitive: str) -> bool:
    return _KINDS.get(primitive) == "collective"


def is_backward(op: Op) -> bool:
    return "transpose(" in op.module
