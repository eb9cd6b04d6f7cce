"""Tells which axes of a mesh cross from one slice to another."""

import math

from tpulint.hardware.chips import Chip
from tpulint.ir.program import Program


def slices_by_axis(program: Program, chip: Chip) -> dict[str, int]:
    """How many slices each axis spans. A mesh that names no devices is taken to have them in order."""
    if chip.slices == 1 or not program.sharding:
        return {}
    mesh, per_slice, spans = program.sharding.mesh, chip.devices // chip.slices, {}
    for place, axis in enumerate(mesh):
        stride = math.prod(inner.size for inner in mesh[place + 1 :])
        ids = program.axis_devices.get(axis.name, range(0, stride * axis.size, stride))
        spans[axis.name] = len({number // per_slice for number in ids})
    return spans
