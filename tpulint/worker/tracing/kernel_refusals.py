"""Asks JAX's own TPU lowering whether it takes each Pallas kernel, on the mesh that the kernel is called on."""

import re
import warnings
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from tpulint.ir.pallas import REFUSAL, KernelRefusal
from tpulint.ir.program import Frame
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.compat.pallas import compiled_params, is_raised_by_mosaic, mesh_around, refused_equations
from tpulint.worker.runtime.equations import all_equations
from tpulint.worker.runtime.frames import frames_of_equation

_OF_THIS_MACHINE = re.compile(r"(?i)libtpu|backend|device kind|unbound axis|\bcpu\b")
"""A real TPU would not say these."""


class _Asked(NamedTuple):
    equation: Any
    params: dict[str, Any]
    frames: tuple[Frame, ...]
    has_own_partitioning: bool


class KernelRefusals:
    """Kernels wait until the whole call has been read, since any part of it may bring in a mesh."""

    def __init__(self) -> None:
        self._asked: list[_Asked] = []

    def ask(self, equation: Any, params: dict[str, Any], frames: tuple[Frame, ...], has_own_partitioning: bool) -> None:
        self._asked.append(_Asked(equation, params, frames, has_own_partitioning))

    def answer(self, mesh_axes: dict[str, int], callers: tuple[Frame, ...]) -> None:
        """Adds each refusal to its op's parameters."""
        errors: dict[object, Exception | None] = {}
        for equation, params, frames, has_own_partitioning in self._asked:
            mesh = mesh_around(equation)
            if not mesh.manual_axes:
                axes = {} if has_own_partitioning else mesh_axes
                mesh = AbstractMesh(tuple(axes.values()), tuple(axes), (AxisType.Auto,) * len(axes))
            if (key := (_likeness(equation), mesh)) not in errors:
                errors[key] = _lowering_error(equation, mesh)
            if error := errors[key]:
                primitive = ""
                for inner in refused_equations(error):
                    frames, primitive = frames_of_equation(inner, frames, callers), inner.primitive.name
                params[REFUSAL] = KernelRefusal(_first_lines(error), frames, primitive)


def _likeness(equation: Any) -> object:
    """Equal for the same kernel in each layer."""
    (body,) = jaxprs_in_params({"body": equation.params.get("jaxpr") or equation.params["jaxprs"]})
    types = (str(var.aval) for var in (*equation.invars, *body.invars))
    return body.debug_info.func_src_info, *types, *(each.primitive for each in all_equations(body))


def _lowering_error(equation: Any, mesh: AbstractMesh) -> Exception | None:
    def alone(*operands: Any) -> Any:
        return equation.primitive.bind(*operands, **compiled_params(equation))

    whole, kinds = PartitionSpec(), (AxisType.Auto if kind == AxisType.Manual else kind for kind in mesh.axis_types)
    outside = mesh.update(axis_types=tuple(kinds)) if mesh.manual_axes else mesh
    sharding = NamedSharding(outside, whole) if outside.size > 1 else None
    shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype, sharding=sharding) for var in equation.invars]
    try:
        with warnings.catch_warnings(action="ignore"):
            call, manual = alone, frozenset(mesh.manual_axes)
            if manual:
                call = jax.shard_map(
                    alone, mesh=outside, in_specs=whole, out_specs=whole, axis_names=manual, check_vma=False
                )
            # `tpulint run` puts off a lowering until its result is read.
            jax.jit(call).trace(*shapes).lower(lowering_platforms=("tpu",)).compiler_ir()
    except Exception as error:
        return error if is_raised_by_mosaic(error) and not _OF_THIS_MACHINE.search(_first_lines(error)) else None
    return None


def _first_lines(error: Exception) -> str:
    words = " ".join(str(error).strip().split("\n\n")[0].split())
    return re.sub(r"\s*(Please file an issue|See details at|In context:).*", "", words)[:400] or type(error).__name__
