"""A step's collectives, by kind, mesh axes and line."""

from collections import defaultdict
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.ir.primitives import primitive_of
from tpulint.ir.program import Frame, MeshAxis


class Collectives(NamedTuple):
    """Over all their runs in one call."""

    kind: str
    axes: tuple[MeshAxis, ...]
    frame: Frame | None
    runs: int
    bytes: int
    """Of the larger of each one's operand and result, on one device."""
    seconds: float
    """Hidden or not."""
    exposed_seconds: float
    """The part of that which no other work hides."""


def collectives_of(timeline: Timeline) -> list[Collectives]:
    """The costliest first."""
    groups = defaultdict(list)
    for kernel, times in timeline.kernels():
        if kernel.kind == "collective":
            op = kernel.root
            frame = Frame(*op.frames[0][:2]) if op.frames else None
            size = max(sum(tensor.data_bytes for tensor in side) for side in (op.inputs, op.outputs))
            key = primitive_of(op).collective or op.primitive, tuple(op.params["mesh_axes"]), frame
            whole = kernel.seconds + kernel.hidden_seconds
            groups[key].append((times, size * times, whole * times, kernel.seconds * times))
    rows = (Collectives(*key, *map(sum, zip(*each))) for key, each in groups.items())
    return sorted(rows, key=lambda row: (-row.exposed_seconds, -row.seconds))
