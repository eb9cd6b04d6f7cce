"""How libtpu names each chip and slice, where it puts each device, and the environment in which it stays offline."""

import functools
import math
from typing import NamedTuple

from tpulint.hardware.slices import devices_per_chip, topology_of, torus_axes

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
FAMILIES = {"v2": "v2", "v3": "v3", "v4": "v4", "v5e": "v5e", "v5p": "v5", "v6e": "v6e", "v7x": "tpu7x"}
"""The chips that libtpu compiles for, each with its name in a topology."""


def topology_name(chip: str, topology: tuple[int, ...], devices: int) -> str:
    """Such as `v5e:2x4`: the slice's topology, grown to at least one whole host and this many devices."""
    sides = [*topology, 1, 1, 1][: torus_axes(chip)]
    sides[:2] = (max(2, side) for side in sides[:2])
    while math.prod(sides) * devices_per_chip(chip) < devices:
        sides[max(range(len(sides)), key=lambda axis: (-sides[axis], axis))] *= 2
    return f"{FAMILIES[chip]}:{'x'.join(map(str, sides))}"


class Position(NamedTuple):
    coords: tuple[int, int, int]
    """Of the chip."""
    core: int


@functools.cache
def position_of(chip: str, devices: int, number: int) -> Position:
    """Of one among a slice's devices, whose ids count through a chip's cores first, and then along x, y and z."""
    per_chip = devices_per_chip(chip)
    width, depth = topology_of(chip, math.ceil(devices / per_chip))[:2]
    place, core = divmod(number, per_chip)
    return Position((place % width, place // width % depth, place // (width * depth)), core)
