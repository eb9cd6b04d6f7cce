"""What each of JAX's primitives is and costs. A new one is one entry in `PRIMITIVES`."""

from typing import Literal, NamedTuple

from tpulint.ir.pallas import PARAMETER as KERNEL
from tpulint.ir.program import Op

COUNTED = ("matmul", "reshape", "transpose", "concatenate", "elementwise", "reduction", "gather")
"""The kinds that every report counts, even at zero."""
Collective = Literal["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute"]
Trait = Literal[
    "convolution", "indexed", "exponential", "comparison", "repacks", "keeps values", "threefry", "callback", "widens"
]


class Primitive(NamedTuple):
    kind: str = "unpriced"
    """It decides how the op is laid out, fused, timed and split, but for what the other fields say."""
    slots: float = 1
    """The vector unit's work for each element, in f32 additions. `docs/cost-model.md` has the evidence."""
    fuses_as: Literal["", "view", "reduce", "join", "copy", "alone"] = ""
    splits_as: Literal["", "elementwise", "convolution", "update", "stack", "slice", "matrices"] = ""
    collective: Collective | None = None
    traits: tuple[Trait, ...] = ()
    """`repacks` is a change of dtype with no arithmetic. What `keeps values` gives back some of its operand's.
    What `widens` multiplies in bf16, however narrow its operands are."""
    refuses: tuple[str, ...] = ()
    """The dtypes for which the compiler has no such op, as `benchmarks/compiler/record_refusals.py` found."""


_COMPLEX, _WIDE_INTEGERS = ("c64", "c128"), ("i64", "u64")
_KEEPS: tuple[Trait, ...] = ("keeps values",)
_ENTRIES = {
    "pallas_dot ragged_dot": Primitive("matmul"),
    "dot_general_ext scaled_dot": Primitive("matmul", traits=("widens",)),
    "dot_general": Primitive("matmul", refuses=_WIDE_INTEGERS),
    "ragged_dot_general": Primitive("matmul", refuses=("f64", *_COMPLEX, *_WIDE_INTEGERS)),
    "conv_general_dilated": Primitive(
        "matmul", splits_as="convolution", traits=("convolution",), refuses=_WIDE_INTEGERS
    ),
    "reshape squeeze": Primitive("reshape", traits=_KEEPS),
    "expand_dims einshape_lo": Primitive("reshape"),
    "transpose": Primitive("transpose", traits=_KEEPS),
    "concatenate": Primitive("concatenate"),
    "stack": Primitive("concatenate", splits_as="stack"),
    """abs acospi add add_any and asinpi atan2pi atanpi ceil clz conj cospi eq eq_to exp2m1 floor fma fmuladd igamma
    igamma_grad_a igammac integer_pow is_finite le_to log2p1 lt_to max min mul mulhi ne neg nextafter not
    one_minus_square or pack_elementwise polygamma polynomial population_count reciprocal regularized_incomplete_beta
    round select_n shift_left shift_right_arithmetic shift_right_logical sign sinpi square stochastic_round sub tanpi
    unpack_elementwise xor zeta""": Primitive("elementwise"),
    "ge gt le lt": Primitive("elementwise", traits=("comparison",)),
    "clamp": Primitive("elementwise", refuses=_COMPLEX),
    "reduce_precision": Primitive("elementwise", refuses=("f64",)),
    "complex": Primitive("elementwise", traits=("repacks",)),
    "bitcast_convert_type": Primitive("elementwise", 0),
    "imag real": Primitive("elementwise", 0, traits=("repacks",)),
    "convert_element_type": Primitive("elementwise", 0, traits=("repacks", "keeps values")),
    "exp exp2": Primitive("elementwise", 3, traits=("exponential",)),
    "rsqrt tanh": Primitive("elementwise", 3),
    "div log log2 sqrt": Primitive("elementwise", 4),
    "expm1 log1p logistic pow rem": Primitive("elementwise", 6),
    "acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e": Primitive("elementwise", 17),
    "cbrt cosh digamma erfc lgamma sinh": Primitive("elementwise", 17),
    "erf": Primitive("elementwise", 17, refuses=("f8e4m3fn",)),
    "erf_inv": Primitive("elementwise", 50),
    "cos sin tan": Primitive("elementwise", 150),
    """argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reduce_xor""": Primitive("reduction", fuses_as="reduce"),
    """cumlogsumexp cummax cummin cumprod cumsum reduce reduce_window reduce_window_max reduce_window_min
    reduce_window_sum select_and_gather_add select_and_scatter""": Primitive("reduction"),
    "select_and_scatter_add": Primitive("reduction", refuses=("f16", "f64", "f8e4m3fn")),
    "gather": Primitive("gather", traits=("indexed",)),
    "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max": Primitive("scatter", traits=("indexed",)),
    "dynamic_update_slice": Primitive("scatter", splits_as="update"),
    "approx_top_k sort top_k": Primitive("sort"),
    "slice dynamic_slice": Primitive("slice", traits=_KEEPS),
    "split roll": Primitive("slice"),
    "unstack": Primitive("slice", splits_as="stack", traits=_KEEPS),
    "pad": Primitive("slice", fuses_as="join"),
    "rev": Primitive("slice", fuses_as="copy"),
    "broadcast_in_dim iota iota_2x32_shape repeat empty empty2 axis_index platform_index zeros_like": Primitive(
        "broadcast"
    ),
    "tile": Primitive("broadcast", splits_as="slice"),
    "random_bits random_clone random_fold_in random_seed random_split prng_random_bits": Primitive("random"),
    "threefry2x32 threefry4x32": Primitive("random", splits_as="elementwise", traits=("threefry",)),
    # A key and its two words are the same memory.
    "random_wrap random_unwrap": Primitive("random", fuses_as="view"),
    "rng_bit_generator": Primitive("random", fuses_as="alone"),
    "rng_uniform": Primitive("random", fuses_as="alone", refuses=("f16", "f64")),
    """psum psum_invariant unreduced_psum pmax pmin unreduced_pmax unreduced_pmin psum_start psum_invariant_start
    unreduced_psum_start pxor""": Primitive("collective", collective="all-reduce"),
    """all_gather all_gather_invariant all_gather_reduced all_gather_start
    all_gather_reduced_start""": Primitive("collective", collective="all-gather"),
    """reduce_scatter unreduced_reduce_scatter reduce_scatter_start
    unreduced_reduce_scatter_start pmax_scatter pmin_scatter""": Primitive("collective", collective="reduce-scatter"),
    "all_to_all all_to_all_start ragged_all_to_all": Primitive("collective", collective="all-to-all"),
    "ppermute ppermute_start": Primitive("collective", collective="collective-permute"),
    # These compile to nothing on one device.
    """device_put layout_constraint mesh_cast name optimization_barrier pbroadcast pvary reshard sharding_constraint
    stage stop_gradient""": Primitive("marker"),
    "copy": Primitive("marker", traits=_KEEPS),
    # Casts between kinds of variance, tokens, hints, and the ends of collectives that were priced at their start.
    """after_all all_gather_done all_to_all_done assert_consumed_value consume create_token dce_sink free_ref
    inspect_sharding pbroadcast_done pbroadcast_start pin ppermute_done preduced psum_done reduce_scatter_done
    reduced_vary_cast reduced_vary_cast_p relayout remove_memory_space shape_assertion shard_alike unpin
    vary_unreduced_cast vary_unreduced_cast_p with_memory_space_constraint xla_metadata_value""": Primitive("marker"),
    "addupdate empty_ref freeze get new_ref swap": Primitive("ref"),
    """cholesky eigh eigh_jacobi geqrf householder_product lu qr svd
    triangular_solve""": Primitive("solver", splits_as="matrices"),
    "lu_pivots_to_permutation tridiagonal_solve": Primitive("solver"),
    "fft": Primitive("solver", splits_as="matrices", refuses=("f64", "c128")),
    "debug_callback debug_print io_callback pure_callback": Primitive(traits=("callback",)),
}
PRIMITIVES = {name: primitive for names, primitive in _ENTRIES.items() for name in names.split()}
_CONTROL, _PALLAS, _UNKNOWN = Primitive("control"), Primitive("pallas"), Primitive()


def primitive_of(op: Op) -> Primitive:
    """Without an entry, its kind is `control` if it only runs its bodies, `pallas` for a kernel, or `unpriced`."""
    return PRIMITIVES.get(op.primitive) or (_CONTROL if op.bodies else _PALLAS if KERNEL in op.params else _UNKNOWN)


def kind_of(op: Op) -> str:
    return primitive_of(op).kind


def has_trait(op: Op, trait: Trait) -> bool:
    return trait in PRIMITIVES.get(op.primitive, _UNKNOWN).traits


def is_collective(name: str) -> bool:
    return bool(PRIMITIVES.get(name, _UNKNOWN).collective)


def is_backward(op: Op) -> bool:
    return "transpose(" in op.module
