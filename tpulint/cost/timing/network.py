"""The time of a collective on the chips' interconnect, after "How to Scale Your Model"."""

import math
from typing import NamedTuple

from tpulint.hardware.chips import Chip, nearest_known, published_chip
from tpulint.hardware.slices import devices_per_chip, topology_of, wraps
from tpulint.ir.primitives import primitive_of
from tpulint.ir.program import Op

_HOP_SECONDS = 1e-6


class _Route(NamedTuple):
    links: int
    """That can carry a device's share at once."""
    hops: int
    narrowest_cut: float
    """The longest side, over the links that cross it."""


def group_size(op: Op) -> int:
    return math.prod(axis.size for axis in op.params["mesh_axes"])


def ici_stand_in(chip: Chip) -> str | None:
    """The chip whose interconnect is assumed, if this one's has no published rate."""
    return None if chip.ici_rate else nearest_known(chip.name)


def _route(devices: int, chip: Chip) -> _Route:
    """A group takes the slice's longest sides first. Four chips count as a line, which is how they were measured."""
    chips = max(2, devices // devices_per_chip(chip.name))
    topology = chip.topology if math.prod(chip.topology) >= chips else topology_of(chip.name, chips)
    links, hops, cut, is_small = 0, 0, 0.0, chips <= 4
    for side in sorted(topology, reverse=True):
        used = min(side, chips)
        ways = 2 if used == side and wraps(chip.name, topology, side) else 1
        links, hops, cut = links + ways * (used > 1 + is_small), hops + (used - 1) // ways, max(cut, used / ways)
        chips = -(-chips // used)
    return _Route(max(1, links), hops, cut)


def network_seconds(op: Op, chip: Chip) -> float:
    devices, route = group_size(op), _route(group_size(op), chip)
    rate = chip.ici_rate or published_chip(ici_stand_in(chip) or chip.name).ici_rate or math.inf
    whole = max(sum(tensor.data_bytes for tensor in side) for side in (op.inputs, op.outputs))
    collective = primitive_of(op).collective
    if collective == "collective-permute":
        return float(whole * op.params.get("sent_share", 1) / rate + _HOP_SECONDS)
    # A sum is a reduce-scatter and then an all-gather.
    rounds = 2 if collective == "all-reduce" else 1
    seconds = whole * (devices - 1) / devices / (rate * route.links)
    if collective == "all-to-all":
        seconds = max(seconds, whole * route.narrowest_cut / 4 / rate)
    return rounds * (seconds + route.hops * _HOP_SECONDS * (not op.params.get("combined")))
