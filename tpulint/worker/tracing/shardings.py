"""Reads the shardings that a call states: on its arguments, in its types, and in its constraints."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from tpulint.ir.primitives import is_collective
from tpulint.ir.program import Frame, MeshAxis, Program, Spec, Tensor
from tpulint.worker.compat.jaxprs import equation_of, operands_of, result_index
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.runtime.frames import frames_of_equation

_LONGEST_HISTORY = 8
_KEEPS_SHARDING = ("convert_element_type", "copy", "mul", "div", "add", "sub", "stop_gradient")


class ShardingReader:
    """Collects the stated shardings of one Program's tensors."""

    def __init__(self, bound_axes: Sequence[tuple[str, int]] = ()) -> None:
        self.pins: dict[int, Spec] = {}
        self.places: dict[int, tuple[Frame, ...]] = {}
        self.sizes: dict[str, int] = dict(bound_axes)
        """The size of every mesh axis that was seen."""
        self.axis_devices: dict[str, tuple[int, ...]] = {}

    def spec(self, mesh: Any, spec: Any, rank: int) -> Spec:
        sizes = {str(name): size for name, size in mesh.shape.items()}
        self.sizes |= sizes
        if not isinstance(mesh, AbstractMesh) and not sizes.keys() <= self.axis_devices.keys():
            for place, name in enumerate(sizes):
                self.axis_devices[name] = tuple(
                    mesh.device_ids.swapaxes(0, place).reshape(sizes[name], -1)[:, 0].tolist()
                )

        def axes(entry: Any) -> tuple[MeshAxis, ...] | None:
            names = map(str, entry if isinstance(entry, tuple) else () if entry is None else (entry,))
            return None if entry is PartitionSpec.UNCONSTRAINED else tuple(MeshAxis(n, sizes[n]) for n in names)

        return tuple(map(axes, [*spec, *[None] * rank][:rank]))

    def pin(self, tensor: Tensor, sharding: Any) -> None:
        if isinstance(sharding, NamedSharding) and sharding.mesh.size > 1:
            self.pins[tensor.id] = self.spec(sharding.mesh, sharding.spec, len(tensor.shape))

    def pin_type(self, tensor: Tensor, aval: Any) -> None:
        """Takes the sharding from the array's type, which states it only on explicit mesh axes."""
        sharding = getattr(aval, "sharding", None)
        if sharding is not None and (any(sharding.spec) or sharding.mesh.are_all_axes_explicit):
            self.pin(tensor, sharding)
            if tensor.id in self.pins and any(sharding.mesh.shape[axis] > 1 for axis in sharding.mesh.auto_axes):
                self.pins[tensor.id] = tuple(axes or None for axes in self.pins[tensor.id])

    def pin_argument(self, tensor: Tensor, value: Any, aval: Any) -> None:
        self.pin_type(tensor, aval)
        sharding, self.places[tensor.id] = sharding_of(value)
        self.pin(tensor, sharding)

    def params(self, equation: Any, outputs: Sequence[Tensor]) -> dict[str, Any]:
        """Pins the equation's results, and gives the parameters that are about the mesh."""
        name, params = equation.primitive.name, equation.params
        for tensor, var in zip(outputs, equation.outvars):
            self.pin_type(tensor, var.aval)
        for tensor, sharding in zip(outputs, _stated_for_results(equation)):
            self.pin(tensor, sharding)
        if name == "shard_map":
            (body,) = jaxprs_in_params(params)
            mesh = [MeshAxis(str(axis), size) for axis, size in params["mesh"].shape.items() if size > 1]
            inside = [var.aval.sharding.mesh for var in body.invars if hasattr(var.aval, "sharding")]
            manual = [axis for axis in mesh if not inside or axis.name in map(str, inside[0].manual_axes)] or mesh
            return {"manual_axes": tuple(manual), "auto_axes": tuple(axis for axis in mesh if axis not in manual)} | {
                f"{side}_specs": tuple(
                    self.spec(params["mesh"], spec, len(getattr(var.aval, "shape", ())))
                    for spec, var in zip(params[f"{side}_specs"], variables)
                )
                for side, variables in (("in", equation.invars), ("out", equation.outvars))
            }
        if is_collective(name):
            names = params.get("axes", params.get("axis_name", ()))
            sizes = {n: self.sizes.get(str(n), 1) for n in (names if isinstance(names, tuple) else (names,))}
            if groups := params.get("axis_index_groups"):
                sizes = {next(iter(sizes)): len(groups[0])}
            return {"mesh_axes": tuple(MeshAxis(str(n), size) for n, size in sizes.items() if size > 1)}
        return {}


def _stated_for_results(equation: Any) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name == "sharding_constraint":
        return [params["sharding"]]
    stated: Sequence[Any] = params["devices"] if name == "device_put" else params.get("out_shardings", ())
    return stated if isinstance(stated, tuple | list) else ()


def input_shardings(program: Program, values: Sequence[Any]) -> tuple[Any, ...]:
    sharding = program.sharding
    if not (sharding and sharding.is_assumed and sharding.batch):
        return tuple(map(named_sharding_of, values))
    (axis,) = sharding.batch.axes
    mesh = AbstractMesh((axis.size, sharding.devices // axis.size), (axis.name, "spare"), (AxisType.Auto,) * 2)
    specs = ([axis.name if axes else None for axes in spec] for spec in sharding.inputs.values())
    return tuple(NamedSharding(mesh, PartitionSpec(*spec)) for spec in specs)[: len(values)]


def as_placed(value: Any) -> Any:
    """A jit's `out_shardings` become part of a real result's type, but not of an abstract one's."""
    sharding = sharding_of(value)[0] if isinstance(value, jax.core.Tracer) else None
    if sharding is None or not sharding.mesh.explicit_axes:
        return value
    return jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding, weak_type=value.aval.weak_type)


def mesh_of(arguments: Any) -> Any:
    """The abstract mesh that the arguments lie on, unless one is in force."""
    for leaf in jax.tree.leaves(arguments) if jax.sharding.get_abstract_mesh().empty else ():
        for sharding in (sharding_of(leaf)[0], getattr(getattr(leaf, "aval", None), "sharding", None)):
            if isinstance(sharding, NamedSharding) and not sharding.mesh.empty:
                return sharding.mesh.abstract_mesh
    return None


def sharding_of(value: Any) -> tuple[Any, tuple[Frame, ...]]:
    """A value's sharding and the lines that gave it. A tracer's is found in the equations that made it."""
    if not isinstance(value, jax.core.Tracer):
        return value if isinstance(value, NamedSharding) else getattr(value, "sharding", None), ()
    for _ in range(_LONGEST_HISTORY):
        equation = equation_of(value)
        if equation is None:
            break
        if sharding := _given(equation, result_index(value)):
            return sharding, frames_of_equation(equation)
        earlier = [tracer for tracer in operands_of(value) if tracer.shape == value.shape]
        if equation.primitive.name not in _KEEPS_SHARDING or not earlier:
            break
        value = earlier[0]
    return None, ()


def named_sharding_of(value: Any) -> NamedSharding | None:
    sharding = sharding_of(value)[0]
    return sharding if isinstance(sharding, NamedSharding) else None


def _given(equation: Any, place: int) -> Any:
    stated = _stated_for_results(equation)
    if place < len(stated) and isinstance(stated[place], NamedSharding):
        return stated[place]
    if equation.primitive.name == "shard_map":
        return NamedSharding(equation.params["mesh"], equation.params["out_specs"][place])
    if equation.primitive.name == "jit":
        (inner,) = jaxprs_in_params(equation.params)
        var = inner.outvars[place]
        maker = next((each for each in reversed(inner.eqns) if any(out is var for out in each.outvars)), None)
        given = maker and _given(maker, [out is var for out in maker.outvars].index(True))
        return given and _where_it_divides(given, equation.outvars[place].aval.shape)
    return None


def _where_it_divides(sharding: Any, shape: tuple[int, ...]) -> Any:
    """A constraint inside a jit may be uneven, but its result never is."""

    def ways(entry: Any) -> int:
        names = entry if isinstance(entry, tuple) else (entry,)
        return math.prod(sharding.mesh.shape.get(name, 1) for name in names)

    spec = (entry if size % ways(entry) == 0 else None for entry, size in zip(sharding.spec, shape))
    return NamedSharding(sharding.mesh, PartitionSpec(*spec))
