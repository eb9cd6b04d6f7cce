"""Makes jax's CPU devices pass for a TPU's. Most of jax must go on seeing a CPU, so the answer depends on who asks."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.mesh import AbstractDevice
from jax.sharding import AbstractMesh, Mesh
from jaxlib import xla_client

from tpulint.hardware.chips import Chip
from tpulint.hardware.topologies import Position, position_of
from tpulint.worker.compat.memory_stats import MemoryStats
from tpulint.worker.compat.patches import Wrapper, wrap, wrapped
from tpulint.worker.compat.stacks import is_mesh_builder, is_pallas_file
from tpulint.worker.compat.virtual.devices import VirtualDevice

_Asker = Callable[[CodeType], bool]


def _answering(answer: Callable[[Any], object], is_asker: _Asker) -> Wrapper:
    """Wraps a property, so that the code which `is_asker` accepts gets `answer(self)`."""
    return lambda real: property(lambda self: answer(self) if is_asker(sys._getframe(1).f_code) else real.__get__(self))


def _attribute(name: str, answer: Callable[[Any], object], is_asker: _Asker) -> property:
    """One that a CPU device lacks."""

    def get(device: Any) -> object:
        # A real TPU has these among its attributes, to which Python turns if a property raises.
        if not is_asker(sys._getframe(1).f_code):
            raise AttributeError(name)
        return answer(device)

    return property(get)


def _is_pallas(code: CodeType) -> bool:
    return is_pallas_file(code.co_filename)


def fake_tpu(chip: Chip, sees_tpu: Callable[[str], bool], *, lays_out_meshes: bool, slices: int = 1) -> None:
    """For the rest of the process, to the files that `sees_tpu` accepts, and optionally to jax's mesh builders."""

    def is_asker(code: CodeType) -> bool:
        return sees_tpu(code.co_filename) or (lays_out_meshes and is_mesh_builder(code))

    def is_asker_or_pallas(code: CodeType) -> bool:
        return is_asker(code) or _is_pallas(code)

    def per_slice(device: Any) -> int:
        return int(device.client.device_count()) // slices

    def position(device: Any) -> Position:
        return position_of(chip.name, per_slice(device), device.id % per_slice(device))

    def describe(device: Any) -> str:
        coords, core = position(device)
        return f"TpuDevice(id={device.id}, process_index=0, coords=({','.join(map(str, coords))}), core_on_chip={core})"

    def name(device: Any) -> str:
        coords, core = position(device)
        return f"TPU_{device.id}(process=0,({','.join(map(str, (*coords, core)))}))"

    stats = MemoryStats(int(chip.usable_hbm_bytes))
    kind: Any
    for kind in (jax.Device, VirtualDevice):
        wrap(kind, "device_kind", _answering(lambda _: chip.device_kind, is_asker_or_pallas))
        wrap(kind, "platform", _answering(lambda _: "tpu", is_asker))
        kind.num_cores = _attribute("num_cores", lambda _: chip.cores, is_asker_or_pallas)
        kind.coords = _attribute("coords", lambda device: list(position(device).coords), is_asker)
        kind.core_on_chip = _attribute("core_on_chip", lambda device: position(device).core, is_asker)
        if slices > 1:
            kind.slice_index = _attribute("slice_index", lambda device: device.id // per_slice(device), is_asker)
        kind.memory_stats = lambda device: stats.of(device)
        kind.__repr__, kind.__str__ = describe, name
    wrap(xla_client.Client, "platform", _answering(lambda _: "tpu", is_asker))
    wrap(xla_client.Client, "platform_version", _answering(lambda _: f"PJRT C API\nTFRT {chip.device_kind}", is_asker))
    # Whatever takes a backend by name asks here.
    wrap(xla_bridge, "_get_backend_uncached", lambda real: lambda name=None: real("cpu" if name == "tpu" else name))
    jax.default_backend = lambda: "tpu" if is_asker(sys._getframe(1).f_code) else "cpu"


@contextlib.contextmanager
def fake_tpu_for_pallas(chip: Chip) -> Iterator[None]:
    """Answers `pltpu.get_tpu_info()` and the kernels in JAX, and leaves the process as it was."""
    cores = vars(jax.Device).get("num_cores")
    _clear_tpu_info()
    jax.Device.num_cores = _attribute("num_cores", lambda _: chip.cores, _is_pallas)
    try:
        with wrapped((jax.Device, "device_kind", _answering(lambda _: chip.device_kind, _is_pallas))):
            yield
    finally:
        jax.Device.num_cores = cores
        if cores is None:
            del jax.Device.num_cores
        _clear_tpu_info()


def _clear_tpu_info() -> None:
    if get_tpu_info := getattr(sys.modules.get("jax.experimental.pallas.tpu"), "get_tpu_info", None):
        get_tpu_info.cache_clear()


def type_meshes_as(chip: Chip) -> None:
    """The kind of device is part of an array's type on a mesh, so it must be the TPU's from the trace on."""

    def abstract_mesh(mesh: Mesh) -> AbstractMesh:
        if not mesh.axis_names:
            return real(mesh)
        known: dict[str, Any] = {"device_kind": chip.device_kind, "num_cores": chip.cores, "platform": "tpu"}
        device = AbstractDevice(**{field.name: known[field.name] for field in dataclasses.fields(AbstractDevice)})
        return AbstractMesh(mesh.axis_sizes, mesh.axis_names, mesh.axis_types, abstract_device=device)

    cached = vars(Mesh)["abstract_mesh"]
    real: Callable[[Mesh], AbstractMesh] = cached.func
    cached.func = abstract_mesh


def lowering_for_installed_libtpu() -> contextlib.AbstractContextManager[None]:
    """Off a TPU host, jax assumes the newest libtpu, and may write kernels that the installed one cannot read."""
    from jax._src import cloud_tpu_init

    return wrapped((cloud_tpu_init, "running_in_cloud_tpu_vm", lambda _: True))
