"""Moves a jaxpr's meshes from the CPU devices that it was traced on to a TPU's."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding

from tpulint.worker.compat.jaxprs import open_jaxpr, rebuilt_jaxpr
from tpulint.worker.compat.names import make_single_device_sharding


class DeviceMap(NamedTuple):
    of: dict[Any, Any]
    """For each CPU device, the TPU's."""
    devices: Sequence[Any]


class MeshMover:
    """Rebuilds the meshes in a jaxpr on other devices. What holds none is left as it is."""

    def __init__(self, places: DeviceMap | None) -> None:
        """With no places, it only takes note of the devices."""
        self._places = places
        self._seen: set[Any] = set()
        self._jaxprs: dict[int, Any] = {}
        self._most_devices = 1
        self._in_force: Mesh | AbstractMesh | None = None
        self.widest: Mesh | None = None

    def placed_on(self, devices_for: Callable[[int], Sequence[Any]], least: int) -> DeviceMap:
        seen = sorted(self._seen, key=lambda device: device.id)
        devices = devices_for(max(len(seen), self._most_devices, least))
        return DeviceMap(dict(zip(seen, devices)), devices)

    def concrete(self, sizes: Sequence[int], names: Sequence[Any], types: Sequence[AxisType] = ()) -> Any:
        """A mesh on the first devices, unless the jaxpr has one like it."""
        self._most_devices = max(self._most_devices, math.prod(sizes))
        if not self._places:
            return None
        devices = np.array(self._places.devices[: math.prod(sizes)]).reshape(sizes)
        mesh = Mesh(devices, tuple(names), tuple(types) or (AxisType.Auto,) * len(names))
        return self.widest if self.widest and self.widest.abstract_mesh == mesh.abstract_mesh else self._noted(mesh)

    def argument(self, sharding: Any, aval: Any) -> Any:
        """Unlike an op, an argument cannot be on an abstract mesh. Its axes are explicit only if its type says so."""
        if not isinstance(mesh := getattr(sharding, "mesh", None), AbstractMesh):
            return self.move(sharding)
        typed = aval.sharding.mesh
        placed = self.concrete(mesh.axis_sizes, mesh.axis_names, () if typed.empty else typed.axis_types)
        return placed and NamedSharding(placed, sharding.spec)

    def settle(self) -> None:
        """A constraint that is a bare PartitionSpec knows only the shape of the mesh that was in force."""
        if (mesh := self._in_force) and not self.widest:
            self.concrete(mesh.axis_sizes, mesh.axis_names, mesh.axis_types)

    def _noted(self, mesh: Mesh) -> Mesh:
        self.widest = mesh if not self.widest or mesh.size > self.widest.size else self.widest
        return mesh

    def move(self, value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in self._jaxprs:
                self._jaxprs[id(value)] = self._jaxpr(value)
            return self._jaxprs[id(value)]
        if isinstance(value, Mesh) and not value.empty:
            return self._noted(Mesh(np.vectorize(self._device, "O")(value.devices), value.axis_names, value.axis_types))
        if isinstance(value, NamedSharding) and isinstance(value.mesh, Mesh):
            # On the CPU, every array is in host memory.
            kind = value.memory_kind if value.memory_kind == "pinned_host" else None
            return NamedSharding(self.move(value.mesh), value.spec, memory_kind=kind)
        if isinstance(value, NamedSharding) and value.mesh.size > 1 and not value.mesh.manual_axes:
            self._in_force = value.mesh
        if isinstance(value, jax.sharding.Sharding) and not isinstance(value, NamedSharding) and value.num_devices == 1:
            return make_single_device_sharding(self._device(*value.device_set))
        if isinstance(value, jax.Device):
            return self._device(value)
        if _is_on_cpu(value):
            return np.asarray(value)
        if type(value) in (tuple, list):
            items = [self.move(item) for item in value]
            return value if type(value) is tuple and _same(items, value) else type(value)(items)
        return value

    def _device(self, device: Any) -> Any:
        self._seen.add(device)
        return self._places.of[device] if self._places else device

    def _jaxpr(self, jaxpr: Any) -> Any:
        inner, held = open_jaxpr(jaxpr)
        equations, consts = [self._equation(equation) for equation in inner.eqns], self.move(held)
        return jaxpr if _same([*equations, *consts], [*inner.eqns, *held]) else rebuilt_jaxpr(jaxpr, equations, consts)

    def _equation(self, equation: Any) -> Any:
        params = {name: self.move(value) for name, value in equation.params.items()}
        return equation if _same(params.values(), equation.params.values()) else equation.replace(params=params)


def _is_on_cpu(value: Any) -> bool:
    """A constant that was put on a device would tie the whole call to it."""
    is_array = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_array and value.committed and isinstance(value.dtype, np.dtype)


def _same(ours: Any, theirs: Any) -> bool:
    return all(one is other for one, other in zip(ours, theirs))
