"""Traces one call to a Program."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from tpulint.ir.program import Input, Program
from tpulint.worker.compat.compiler_options import options_of_call
from tpulint.worker.compat.nnx import without_eager_sharding
from tpulint.worker.compat.pallas import KERNEL_CALLS
from tpulint.worker.compat.stacks import jit_in
from tpulint.worker.runtime.equations import all_equations
from tpulint.worker.runtime.frames import is_user_file
from tpulint.worker.runtime.keras_places import runs_layers
from tpulint.worker.tracing.closures import closure_names
from tpulint.worker.tracing.flatten import Placement, to_program
from tpulint.worker.tracing.frameworks import (
    Call,
    Pure,
    framework_of,
    is_array,
    library,
    purify,
    purify_haiku,
    without_partials,
)
from tpulint.worker.tracing.shardings import as_placed, input_shardings, mesh_of
from tpulint.worker.tracing.training import is_weight_name, with_gradients

_UNBOUND_AXIS = re.compile(r"[Uu]nbound axis name: ([^\s.]+)")
_OUTSIDE_TRANSFORM = re.compile(r"(inside|part of) an? `?hk\.transform")
_NO_MESH = re.compile(r"auto mesh context or metadata is required")
Builder = Callable[[Callable[[], Any]], Any]


class SetUpFailed(Exception):
    """The model could not be built, as opposed to called. Only the call is compiled, so only it must suit jit."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Traced(NamedTuple):
    program: Program
    assumed: tuple[str, ...]
    closed: Any = None
    """The jaxpr behind the program, for the compiler."""
    axes: tuple[tuple[str, int], ...] = ()
    """The named axes that it was traced under, with their sizes."""
    shardings: tuple[Any, ...] = ()
    """For each of the jaxpr's inputs, the NamedSharding that it has or is assumed to have, or None."""
    result_shardings: tuple[Any, ...] = ()
    """The `out_shardings`, when the jaxpr is the body of a jit."""


def trace_call(call: Call, *, train: bool, build: Builder, devices: int = 1) -> Traced:
    """Supplies what a model takes from its surroundings (a transform, named axes, a mesh) as its errors ask for it."""
    axes: list[str] = []
    in_haiku = unsharded = False
    mesh = None
    while True:
        built = False
        try:
            with (
                without_eager_sharding() if unsharded else contextlib.nullcontext(),
                jax.sharding.use_abstract_mesh(mesh) if mesh else contextlib.nullcontext(),
                options_of_call(is_user_file),
            ):
                callee = None if in_haiku else build(call.make_callee)
                built = True
                traced = _trace(call, callee, in_haiku, _bound(axes, devices), train, devices)
        except Exception as error:
            axis = _UNBOUND_AXIS.search(str(error))
            if axis and axis[1] not in axes:
                axes.append(axis[1])
            elif not in_haiku and library("haiku") and _OUTSIDE_TRANSFORM.search(str(error)):
                in_haiku = True
            elif not mesh and "mesh" in str(error).lower() and (mesh := mesh_of((call.args, call.kwargs))):
                continue
            elif not unsharded and library("nnx") and _NO_MESH.search(str(error)):
                unsharded = True
            elif built:
                raise
            else:
                raise SetUpFailed(error) from error
        else:
            bound = tuple(
                f"the axis {axis!r} has {'one device' if size == 1 else f'all {size} devices, each with this call'}"
                for axis, size in _bound(axes, devices)
            )
            return traced._replace(assumed=bound + traced.assumed, axes=tuple(_bound(axes, devices)))


def _bound(axes: list[str], devices: int) -> list[tuple[str, int]]:
    return [(axis, 1 if place else devices) for place, axis in enumerate(axes)]


def _trace(
    call: Call, callee: Any, in_haiku: bool, axis_env: list[tuple[str, int]], train: bool, devices: int
) -> Traced:
    made: list[Pure] = []

    def prepare() -> None:
        made.append(purify_haiku(call) if in_haiku else purify(callee, call.args, call.kwargs, train=train))

    # Initialising a module runs it, so that needs the axes too.
    jax.make_jaxpr(prepare, axis_env=axis_env)() if axis_env else prepare()
    pure = made[0]._replace(arrays=list(map(as_placed, made[0].arrays)))
    result_count: list[int] = []

    def arrays_out(*arrays: Any) -> list[Any]:
        result, state = pure.function(*arrays)
        if framework_of(type(result)) and not any(
            map(is_array, jax.tree.leaves(call.args, is_leaf=lambda v: not isinstance(v, tuple | list | dict)))
        ):
            raise TypeError("this only builds the model. Call it too, with its inputs, as in Model(...)(f32[128, 784])")
        results = _arrays_in(result)
        result_count.append(len(results))
        return results + _arrays_in(state)

    closed = jax.make_jaxpr(arrays_out, axis_env=axis_env)(*pure.arrays)
    assumed: tuple[str, ...] = ()
    gradients = 0
    if train:
        closed, gradients, assumed = with_gradients(closed, pure, result_count[0], callee, call, axis_env)
    arguments = [
        Input(name, is_weight or is_weight_name(name), isinstance(array, np.ndarray), held_as=held_as)
        for name, is_weight, array, held_as in zip(pure.names, pure.weights, pure.arrays, pure.held_as)
    ]
    placement = Placement(devices, pure.arrays, bound_axes=axis_env, returns_gradients=train)
    program = to_program(closed, arguments=arguments, placement=placement)._replace(
        jitted=_is_jitted(callee) and not train, added_gradients=gradients, jitted_by=_jit_of(callee)
    )
    places = {tensor.id: frames for tensor, frames in zip(program.body.inputs, pure.made_at) if frames}
    program = program._replace(made_at={**program.made_at, **places}, is_keras=pure.is_keras or runs_layers(program))
    program = program._replace(closure_names=closure_names(callee, closed, program))
    if not any(op.bodies or "dimension_numbers" in op.params for op in program.body.ops) and _has_matmul(closed.jaxpr):
        assumed += ("its matmuls are dead code, since nothing that it returns depends on them",)
    return Traced(program, assumed, closed, shardings=input_shardings(program, pure.arrays))


def _is_jitted(callee: Any) -> bool:
    callee = without_partials(callee, (), {})[0]
    return framework_of(type(callee)) not in ("linen", "nnx", "haiku", "keras") and callable(
        getattr(callee, "lower", None)
    )


def _jit_of(callee: Any) -> str:
    callee = without_partials(callee, (), {})[0]
    return jit_in(getattr(callee if inspect.isfunction(callee) else type(callee).__call__, "__code__", None))


def _has_matmul(jaxpr: Any) -> bool:
    """Pallas kernels do not count, since their matmuls are not among the program's ops."""
    return any(equation.primitive.name == "dot_general" for equation in all_equations(jaxpr, KERNEL_CALLS))


def _arrays_in(value: Any, depth: int = 3) -> list[Any]:
    """The arrays in a pytree and in plain objects, whose work would otherwise be dropped as dead code."""
    arrays = []
    for leaf in jax.tree.leaves(value):
        if isinstance(leaf, jax.Array):
            arrays.append(leaf)
        elif depth and not is_array(leaf) and not callable(leaf):
            arrays += _arrays_in(list(getattr(leaf, "__dict__", {}).values()), depth - 1)
    return arrays
