"""The ways to call a Pallas kernel, and what they have in common."""

from typing import Any, NamedTuple

from jax.extend.core import jaxprs_in_params

KERNEL_CALLS = ("pallas_call", "core_map", "mpmd_map")
"""The last is the primitive behind `pl.kernel`."""


class Form(NamedTuple):
    body: Any
    """It takes the prefetched scalars, the inputs, the outputs and the scratch buffers."""
    inputs: int
    prefetched: int = 0
    grid: tuple[Any, ...] = ()
    vmapped: tuple[int, ...] = ()
    specs: tuple[Any, ...] = ()
    """A block mapping for each input and output. With none, the kernel sees them whole."""


def form_of(equation: Any) -> Form | None:
    """None for a kernel that is written for a GPU, a SparseCore or a mesh of several cores, and for `core_map`."""
    name, params = equation.primitive.name, equation.params
    if name == "pallas_call" and _is_for_tensor_core(params["compiler_params"]):
        grid = params["grid_mapping"]
        return Form(
            params["jaxpr"], grid.num_inputs, grid.num_index_operands, grid.grid, grid.vmapped_dims, grid.block_mappings
        )
    if name == "mpmd_map" and [_is_one_tensor_core(mesh) for mesh in params["meshes"]] == [True]:
        (body,), operands = params["jaxprs"], [*equation.invars, *equation.outvars]
        if [var.aval.shape for var in body.invars[: len(operands)]] == [var.aval.shape for var in operands]:
            return Form(body, len(equation.invars))
    return None


def first_kernel_name(jaxpr: Any) -> str | None:
    for equation in jaxpr.eqns:
        bodies = list(jaxprs_in_params(equation.params))
        if equation.primitive.name in KERNEL_CALLS:
            return str(equation.params.get("name") or bodies[0].debug_info.func_name)
        if name := next(filter(None, map(first_kernel_name, bodies)), None):
            return name
    return None


def _is_for_tensor_core(compiler_params: Any) -> bool:
    is_for_gpu = any(backend in type(compiler_params).__module__ for backend in ("triton", "gpu"))
    return not is_for_gpu and "SC_" not in str(getattr(compiler_params, "kernel_type", ""))


def _is_one_tensor_core(mesh: Any) -> bool:
    return type(mesh).__name__ == "TensorCoreMesh" and all(size == 1 for size in mesh.shape.values())
