"""Devices that are Python objects, which jax's meshes and shardings take in place of its own."""

import functools
from typing import Any

import jax
from jaxlib import xla_client

from tpulint.worker.compat.patches import Wrapper, wrap


class VirtualDevice:
    """In all but its id, it is the one real device."""

    __slots__ = ("__weakref__", "_real", "id")

    def __init__(self, real: Any, number: int) -> None:
        self._real, self.id = real, number

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`. A native class cannot be subclassed."""
        return jax.Device

    @property
    def platform(self) -> Any:
        return self._real.platform

    @property
    def device_kind(self) -> Any:
        return self._real.device_kind

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __deepcopy__(self, memo: object) -> "VirtualDevice":
        return self

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"


class _Memory(str):
    """Among devices that are not all its own, jax takes a device's memories for the names of their kinds."""

    @property
    def kind(self) -> str:
        return str(self)


def is_virtual(place: Any) -> bool:
    """Whether a device, or a sharding, is or has a virtual one."""
    if isinstance(place, jax.sharding.Sharding):
        return bool(place._is_concrete) and has_virtual(place._internal_device_list)
    return type(place) is VirtualDevice


def has_virtual(devices: Any) -> bool:
    # Only one device of a slice is real.
    return any(type(devices[index]) is VirtualDevice for index in range(min(2, len(devices))))


def install(count: int) -> None:
    """A client of one device lists `count`. One with more was asked for by the user's code, or by `real_slice`."""
    real_devices = xla_client.Client.devices

    @functools.cache
    def devices(client: Any) -> list[Any]:
        first, *others = real_devices(client)
        return [first, *(others or (VirtualDevice(first, number) for number in range(1, count)))]

    def answering(summary: Any) -> Wrapper:
        return lambda _: lambda client: summary(devices(client))

    def with_real_device(real: Any) -> Any:
        return lambda client, dtype, shape, device: real(client, dtype, shape, getattr(device, "_real", device))

    for prefix in ("", "local_"):
        wrap(xla_client.Client, f"{prefix}devices", answering(list))
        wrap(xla_client.Client, f"{prefix}device_count", answering(len))
    wrap(xla_client.Client, "get_default_layout", with_real_device)
    wrap(jax.Device, "addressable_memories", lambda real: lambda device: [_Memory(each.kind) for each in real(device)])


@functools.cache
def real_slice() -> Any:
    """A second client, with all the devices and their cost, for what one device cannot stand in for."""
    return xla_client.make_cpu_client(num_devices=jax.device_count())
