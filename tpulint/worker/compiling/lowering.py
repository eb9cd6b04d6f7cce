"""Lowers a jaxpr that was traced on the CPU for devices that only the compiler knows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from tpulint.worker.tracing import Traced


def lower(traced: Traced, devices_for: Callable[[int], Sequence[Any]]) -> Any:
    """With the Program's arguments and donations, so that the compiler's figures can stand beside the estimates."""
    closed, program = traced.closed, traced.program
    shardings = getattr(traced, "shardings", None) or ()
    used = _Mover(None).devices_in([closed, *shardings])
    mover = _Mover(dict(zip(sorted(used, key=lambda device: device.id), devices_for(len(used) or 1))))
    moved, given = mover.move(closed), mover.move(list(shardings))
    mesh = mover.widest or Mesh(np.array(devices_for(1)[:1]), ("device",))
    is_weight = [isinstance(value, jax.core.Tracer) for value in closed.consts]
    avals = [*closed.in_avals, *(var.aval for var, weight in zip(closed.jaxpr.constvars, is_weight) if weight)]
    given += [None] * (len(avals) - len(given))

    def step(*arrays: Any) -> Any:
        inputs, weights = arrays[: len(closed.in_avals)], iter(arrays[len(closed.in_avals) :])
        consts = [next(weights) if weight else value for value, weight in zip(closed.consts, is_weight)]
        return jax.core.eval_jaxpr(moved.jaxpr, consts, *inputs)

    donated = [position for position, tensor in enumerate(program.body.inputs) if tensor.id in program.donated]
    jitted = jax.jit(_with_axes(step, traced.axes), donate_argnums=donated, keep_unused=True)
    with jax.set_mesh(mesh if mover.widest else None):
        return jitted.lower(*(_argument(aval, sharding, mesh) for aval, sharding in zip(avals, given)))


def _argument(aval: Any, sharding: Any, mesh: Mesh) -> jax.ShapeDtypeStruct:
    explicit = aval.sharding.spec if aval.sharding.mesh.axis_names == mesh.axis_names else PartitionSpec()
    sharding = sharding or NamedSharding(mesh, explicit)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def _with_axes(function: Callable[..., Any], axes: Sequence[str]) -> Callable[..., Any]:
    """Binds the named axes that the trace assumed, each to one device."""
    if not axes:
        return function
    mapped = jax.vmap(_with_axes(function, axes[1:]), in_axes=None, axis_name=axes[0], axis_size=1)
    return lambda *arrays: [result[0] for result in mapped(*arrays)]


class _Mover:
    """Rebuilds the meshes in a jaxpr on other devices. What holds none is left as it is."""

    def __init__(self, places: dict[Any, Any] | None) -> None:
        self._places = places
        self._seen: set[Any] = set()
        self._jaxprs: dict[int, Any] = {}
        self.widest: Mesh | None = None

    def devices_in(self, value: Any) -> set[Any]:
        self.move(value)
        return self._seen

    def move(self, value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in self._jaxprs:
                self._jaxprs[id(value)] = self._jaxpr(value)
            return self._jaxprs[id(value)]
        if isinstance(value, Mesh) and not value.empty:
            mesh = Mesh(np.vectorize(self._device, "O")(value.devices), value.axis_names, value.axis_types)
            self.widest = mesh if not self.widest or mesh.size > self.widest.size else self.widest
            return mesh
        if isinstance(value, NamedSharding) and isinstance(value.mesh, Mesh):
            # On the CPU, every array is in host memory.
            kind = value.memory_kind if value.memory_kind == "pinned_host" else None
            return NamedSharding(self.move(value.mesh), value.spec, memory_kind=kind)
        if isinstance(value, SingleDeviceSharding):
            return SingleDeviceSharding(self._device(*value.device_set))
        if isinstance(value, jax.Device):
            return self._device(value)
        if type(value) in (tuple, list):
            items = [self.move(item) for item in value]
            return value if type(value) is tuple and _same(items, value) else type(value)(items)
        return value

    def _device(self, device: Any) -> Any:
        self._seen.add(device)
        return self._places[device] if self._places else device

    def _jaxpr(self, jaxpr: Any) -> Any:
        if isinstance(jaxpr, ClosedJaxpr) and jaxpr.jaxpr is not jaxpr:
            inner = self.move(jaxpr.jaxpr)
            return jaxpr if inner is jaxpr.jaxpr else jaxpr.replace(jaxpr=inner)
        equations = [self._equation(equation) for equation in jaxpr.eqns]
        return jaxpr if _same(equations, jaxpr.eqns) else jaxpr.replace(eqns=equations)

    def _equation(self, equation: Any) -> Any:
        params = {name: self.move(value) for name, value in equation.params.items()}
        return equation if _same(params.values(), equation.params.values()) else equation.replace(params=params)


def _same(ours: Any, theirs: Any) -> bool:
    return all(one is other for one, other in zip(ours, theirs))
