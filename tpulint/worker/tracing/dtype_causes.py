"""Tells from an equation's stack who chose its dtype or its precision, which the jaxpr itself does not say."""

from typing import Any

from tpulint.worker.compat.jaxprs import traced_stack
from tpulint.worker.compat.stacks import JAX_FOLDER, TYPE_PROMOTION
from tpulint.worker.runtime.frames import library_calls

_CASTS = {"astype", "asarray", "array", "convert_element_type"}
_FLAX_NORM = {"_compute_stats", "_normalize"}
_PRODUCTS = {"matmul", "matrix_power", "multi_dot", "tensordot", "vecdot"}
"""These live in `linalg` too, but pass on the caller's precision."""


def reason_for_cast(equation: Any) -> str:
    """`asked` if someone wrote it out, `norm` or `layer` if Flax chose it for one, or else `implied`."""
    names = {code.co_name for code in library_calls(traced_stack(equation))}
    if names & _FLAX_NORM:
        return "norm"
    if "promote_dtype" in names:
        return "layer"
    return "asked" if names & _CASTS and TYPE_PROMOTION not in names else "implied"


def is_inside_linalg(equation: Any) -> bool:
    calls = [code for code in library_calls(traced_stack(equation)) if code.co_filename.startswith(JAX_FOLDER)]
    inside = [code.co_name for code in calls if "linalg" in code.co_filename.removeprefix(JAX_FOLDER)]
    return bool(inside) and not _PRODUCTS.issuperset(inside)
