"""Reads the private parameters of the Pallas primitives: grid mappings, block mappings, memory spaces and DMAs."""

import os
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
from jax._src.state.types import TransformedRef

from tpulint.ir.pallas import Space
from tpulint.worker.compat.names import jaxprs_in_params

KERNEL_CALLS = ("pallas_call", "core_map", "mpmd_map")
"""The last is the primitive behind `pl.kernel`."""
_MOSAIC = os.path.join("jax", "_src", "pallas", "mosaic")
_SPACES: dict[str, Space] = {
    "None": "vmem",
    "default": "vmem",
    "vmem": "vmem",
    "smem": "smem",
    "any": "hbm",
    "hbm": "hbm",
}


class BlockSpec(NamedTuple):
    index_map: Any
    block: tuple[int | None, ...]
    """None for a squeezed dimension."""
    whole: tuple[int, ...]
    space: Space
    buffers: int | None


class KernelCall(NamedTuple):
    """What `pl.pallas_call` and `pl.kernel` have in common."""

    body: Any
    """It takes the prefetched scalars, the inputs, the outputs and the scratch buffers."""
    inputs: int
    prefetched: int = 0
    grid: tuple[Any, ...] = ()
    vmapped: tuple[int, ...] = ()
    specs: tuple[BlockSpec, ...] = ()
    """One for each input and output. With none, the kernel sees them whole."""


def kernel_call_of(equation: Any) -> KernelCall | None:
    """None for a kernel that is written for a GPU, a SparseCore or a mesh of several cores, and for `core_map`."""
    name, params = equation.primitive.name, equation.params
    if name == "pallas_call" and _is_for_tensor_core(_compiler_params(equation)):
        grid = params["grid_mapping"]
        specs = tuple(map(_block_spec, grid.block_mappings))
        return KernelCall(
            params["jaxpr"], grid.num_inputs, grid.num_index_operands, grid.grid, grid.vmapped_dims, specs
        )
    if name == "mpmd_map" and [_is_one_tensor_core(mesh) for mesh in params["meshes"]] == [True]:
        (body,), operands = params["jaxprs"], [*equation.invars, *equation.outvars]
        if [var.aval.shape for var in body.invars[: len(operands)]] == [var.aval.shape for var in operands]:
            return KernelCall(body, len(equation.invars))
    return None


def _block_spec(mapping: Any) -> BlockSpec:
    buffers = getattr(mapping.pipeline_mode, "buffer_count", None)
    return BlockSpec(
        mapping.index_map_jaxpr.jaxpr,
        tuple(int(size.block_size) if hasattr(size, "block_size") else None for size in mapping.block_shape),
        tuple((mapping.array_aval if hasattr(mapping, "array_aval") else mapping.array_shape_dtype).shape),
        space_of(mapping.block_aval),
        buffers if isinstance(buffers, int) else None,
    )


def space_of(ref: Any) -> Space:
    return _SPACES.get(str(getattr(ref, "memory_space", "")), "other")


def dma_ends(dma_start: Any) -> tuple[list[tuple[Any, Any]], bool]:
    """Its source and its destination, each as the slice and the whole ref, and whether it goes to another device."""
    parts = dma_start.params["tree"].unflatten([var.aval for var in dma_start.invars])
    if isinstance(parts[1], tuple):
        # Older versions give each ref and its slices apart.
        parts = *(TransformedRef(*end) if end[1] else end[0] for end in (parts[:2], parts[2:4])), parts[-1]
    return [(end, getattr(end, "ref", end)) for end in parts[:2]], parts[-1] is not None


def scalar_indices(get: Any, values: list[Any]) -> list[Any]:
    """The indices of a read of one element, given the values of its operands after the ref. Empty for other reads."""
    if get.outvars[0].aval.shape:
        return []
    transforms = get.params["tree"].unflatten(values)
    return list(getattr(transforms[0], "indices", ())) if len(transforms) == 1 else []


def compiled_params(equation: Any) -> dict[str, Any]:
    """A kernel in interpret mode is judged as if it were compiled."""
    return {**equation.params, "interpret": False}


def mesh_around(equation: Any) -> Any:
    """The abstract mesh that it was traced under. Inside a `shard_map`, that has manual axes."""
    with equation.ctx.manager:
        return jax.sharding.get_abstract_mesh()


def is_raised_by_mosaic(error: Exception) -> bool:
    """Whether the lowering of a kernel refused it, as opposed to failing on the way there."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    is_refusal = not isinstance(error, AttributeError | ImportError | KeyError | NameError | RuntimeError)
    return (is_refusal or isinstance(error, NotImplementedError)) and any(_MOSAIC in path for path in files)


def refused_equations(error: BaseException) -> Iterator[Any]:
    """The kernel's equation that the lowering had reached, after those whose bodies hold it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        is_walker = _MOSAIC in frame.f_code.co_filename and frame.f_code.co_name == "jaxpr_subcomp"
        if is_walker and (equation := frame.f_locals.get("eqn")):
            yield equation
            # A rule may lower by way of a helper that it traces, whose equations are not the user's.
            if not any(True for _ in jaxprs_in_params(equation.params)):
                return


def vmem_limit_of(equation: Any) -> int | None:
    return getattr(_compiler_params(equation), "vmem_limit_bytes", None)


def _compiler_params(equation: Any) -> Any:
    """Older versions keep them by backend."""
    given = equation.params["compiler_params"]
    if not isinstance(given, Mapping):
        return given
    return given["mosaic_tpu"] if "mosaic_tpu" in list(given) else next(iter(given.values()), None)


def _is_for_tensor_core(compiler_params: Any) -> bool:
    is_for_gpu = any(backend in type(compiler_params).__module__ for backend in ("triton", "gpu"))
    return not is_for_gpu and "SC_" not in str(getattr(compiler_params, "kernel_type", ""))


def _is_one_tensor_core(mesh: Any) -> bool:
    return type(mesh).__name__ == "TensorCoreMesh" and all(size == 1 for size in mesh.shape.values())
