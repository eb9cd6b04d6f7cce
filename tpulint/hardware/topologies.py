"""How libtpu names each chip and slice, and the environment in which it stays offline."""

import math
from typing import NamedTuple

OFFLINE = {
    # With no TPU backend, jax never opens a TPU that is attached.
    "JAX_PLATFORMS": "cpu",
    # Without these, libtpu asks the cloud's metadata server what it runs on, and reports its uptime.
    "TPU_SKIP_MDS_QUERY": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_LOG_DIR": "disabled",
    # It takes no lock, so other runs, and a real job on this host, can load it too.
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class Family(NamedTuple):
    name: str
    axes: int
    devices_per_chip: int = 1
    megacore: bool = False
    """The chip's two cores act as one device."""


FAMILIES = {
    "v2": Family("v2", 2, 2),
    "v3": Family("v3", 2, 2),
    "v4": Family("v4", 3, megacore=True),
    "v5e": Family("v5e", 2),
    "v5p": Family("v5", 3, megacore=True),
    "v6e": Family("v6e", 2),
    "v7x": Family("tpu7x", 3, 2),
}


def topology_name(chip: str, topology: tuple[int, ...], devices: int) -> str:
    """The slice's own, grown to one whole host and to hold these devices."""
    family = FAMILIES[chip]
    sides = [*topology, 1, 1, 1][: family.axes]
    sides[:2] = (max(2, side) for side in sides[:2])
    while math.prod(sides) * family.devices_per_chip < devices:
        sides[max(range(len(sides)), key=lambda axis: (-sides[axis], axis))] *= 2
    return f"{family.name}:{'x'.join(map(str, sides))}"
