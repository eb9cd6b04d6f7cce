"""Keeps, as plain data, those of an equation's parameters that the cost model reads."""

from typing import Any

import jax
import numpy as np

from tpulint.worker.tracing.dtype_causes import is_inside_linalg, reason_for_cast

_KEPT = """
    axes axis base_dilation batch_group_count body_nconsts broadcast_dimensions cond_nconsts dimension dimensions
    exponent_bits feature_group_count fft_lengths indices_are_sorted k lhs_dilation limit_indices mantissa_bits padding
    padding_config permutation reduction_dimension reverse rhs_dilation sizes slice_sizes start_indices strides
    unique_indices window_dimensions window_strides y"""
_KEPT_PARAMS = frozenset(_KEPT.split())


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_plain(item) for item in value)
    return int(value) if isinstance(value, int | np.integer) else str(value)


def plain_params(equation: Any) -> dict[str, Any]:
    name, params = equation.primitive.name, equation.params
    plain = {key: _plain(value) for key, value in params.items() if key in _KEPT_PARAMS and value is not None}
    if name in ("dot_general", "dot_general_ext", "conv_general_dilated", "scaled_dot"):
        plain["dimension_numbers"] = _plain(params["dimension_numbers"])
    elif ragged := params.get("ragged_dot_dimension_numbers"):
        plain["dimension_numbers"] = _plain(ragged.dot_dimension_numbers)
        plain["group_dimensions"] = _plain(ragged.rhs_group_dimensions)
    elif name == "gather" or name.startswith("scatter"):
        plain |= {key: _plain(value) for key, value in params["dimension_numbers"]._asdict().items()}
    elif name == "random_bits":
        plain["generator"] = str(equation.invars[0].aval.dtype).removeprefix("key<").removesuffix(">")
    elif name == "convert_element_type" and _widens_half(equation):
        plain["reason"] = reason_for_cast(equation)
    elif name == "iota":
        # A device may hold only a shard of it.
        plain["length"] = int(params["shape"][params["dimension"]])
    elif name == "scan" and params["unroll"] != 1 and params["length"] > 1:
        plain["unroll"] = int(params["unroll"])
    elif name == "svd":
        plain["vectors"] = bool(params["compute_uv"])
    elif name == "ffi_call":
        plain["target"] = str(params["target_name"])
    if precision := params.get("precision"):
        # One for each operand. An algorithm stands for both.
        pair = precision if type(precision) is tuple else (precision, precision)
        plain["precision"] = tuple(getattr(each, "name", "") for each in pair)
        plain["inside_linalg"] = is_inside_linalg(equation)
        plain["default_is_set"] = jax.config.values["jax_default_matmul_precision"] is not None
    return plain


def _widens_half(equation: Any) -> bool:
    return equation.params["new_dtype"] == np.float32 and equation.invars[0].aval.dtype.name in ("bfloat16", "float16")
