"""Makes jax's CPU devices pass for a TPU's, to the user's code and Pallas. The rest of jax must go on seeing a CPU."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import AbstractDevice, AbstractMesh, Mesh

from tpulint.hardware.chips import Chip
from tpulint.worker.compat.patches import Wrapper, wrap, wrapped
from tpulint.worker.compat.stacks import is_pallas_file
from tpulint.worker.compat.virtual.devices import VirtualDevice


def _answering(answer: object, is_asker: Callable[[str], bool]) -> Wrapper:
    """Wraps a property, so that code in the files that `is_asker` accepts gets `answer`."""
    return lambda real: property(
        lambda self: answer if is_asker(sys._getframe(1).f_code.co_filename) else real.__get__(self)
    )


def _num_cores(chip: Chip) -> property:
    def get(device: jax.Device) -> int:
        # A real TPU has this among its attributes, to which Python turns if a property raises.
        if not is_pallas_file(sys._getframe(1).f_code.co_filename):
            raise AttributeError("num_cores")
        return chip.cores

    return property(get)


def fake_tpu(chip: Chip, is_user_file: Callable[[str], bool]) -> None:
    """For the rest of the process."""

    def on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def redirected(*args: Any, **kwargs: Any) -> Any:
            args = tuple("cpu" if value == "tpu" else value for value in args)
            return function(*args, **{key: "cpu" if value == "tpu" else value for key, value in kwargs.items()})

        return redirected

    for device in (jax.Device, VirtualDevice):
        wrap(device, "device_kind", _answering(chip.device_kind, lambda p: is_user_file(p) or is_pallas_file(p)))
    jax.Device.num_cores = VirtualDevice.num_cores = _num_cores(chip)
    for owner in (jax.Device, VirtualDevice, sys.modules[jax.Device.__module__].Client):
        wrap(owner, "platform", _answering("tpu", is_user_file))
    for name in ("devices", "local_devices", "device_count", "local_device_count"):
        wrap(jax, name, on_cpu)
    jax.default_backend = lambda: "tpu" if is_user_file(sys._getframe(1).f_code.co_filename) else "cpu"
    jax.distributed.initialize = lambda *args, **kwargs: None


@contextlib.contextmanager
def fake_tpu_for_pallas(chip: Chip) -> Iterator[None]:
    """Answers `pltpu.get_tpu_info()` and the kernels in JAX, and leaves the process as it was."""
    cores = vars(jax.Device).get("num_cores")
    _clear_tpu_info()
    jax.Device.num_cores = _num_cores(chip)
    try:
        with wrapped((jax.Device, "device_kind", _answering(chip.device_kind, is_pallas_file))):
            yield
    finally:
        jax.Device.num_cores = cores
        if cores is None:
            del jax.Device.num_cores
        _clear_tpu_info()


def _clear_tpu_info() -> None:
    if pallas := sys.modules.get("jax.experimental.pallas.tpu"):
        pallas.get_tpu_info.cache_clear()


def type_meshes_as(chip: Chip) -> None:
    """The kind of device is part of an array's type on a mesh, so it must be the TPU's from the trace on."""

    def abstract_mesh(mesh: Mesh) -> AbstractMesh:
        if not mesh.axis_names:
            return real(mesh)
        device = AbstractDevice(device_kind=chip.device_kind, num_cores=chip.cores, platform="tpu")
        return AbstractMesh(mesh.axis_sizes, mesh.axis_names, mesh.axis_types, abstract_device=device)

    cached = vars(Mesh)["abstract_mesh"]
    real: Callable[[Mesh], AbstractMesh] = cached.func
    cached.func = abstract_mesh


def lowering_for_installed_libtpu() -> contextlib.AbstractContextManager[None]:
    """Off a TPU host, jax assumes the newest libtpu, and may write kernels that the installed one cannot read."""
    from jax._src import cloud_tpu_init

    return wrapped((cloud_tpu_init, "running_in_cloud_tpu_vm", lambda _: True))
