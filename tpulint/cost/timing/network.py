"""The time of a collective within a slice (ICI) and between slices (DCN), after "How to Scale Your Model"."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tpulint.cost.timing import fitted
from tpulint.hardware.chips import Chip, nearest_known, published_chip
from tpulint.hardware.slices import devices_per_chip, topology_of, wraps
from tpulint.ir.primitives import primitive_of
from tpulint.ir.program import Op

_HOP_SECONDS = 1e-6
_LEAST_WINDOWED_BYTES = 256 * 2**20
"""XLA's default `threshold_for_windowed_einsum_mib`."""
_LONGEST_RING = 32
"""XLA's default `max_windowed_einsum_iteration`."""
_DCN_SECONDS = 100e-6
"""Assumed: a transfer between slices passes through two hosts, and one call costs a host about this."""


class NetworkTime(NamedTuple):
    ici_seconds: float
    dcn_seconds: float


class _Route(NamedTuple):
    links: float
    """That can carry a device's share at once, less what is lost between the axes."""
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
    # A chip file's rate is used as it stands.
    is_torus = chip.is_peak("ici_rate") and chips > max(topology) and wraps(chip.name, topology, max(topology))
    for side in sorted(topology, reverse=True):
        used = min(side, chips)
        ways = 2 if used == side and wraps(chip.name, topology, side) else 1
        links, hops, cut = links + ways * (used > 1 + is_small), hops + (used - 1) // ways, max(cut, used / ways)
        chips = -(-chips // used)
    return _Route(max(1, links * (fitted.TORUS_SHARE if is_torus else 1)), hops, cut)


def runs_beside_work(op: Op, chip: Chip) -> bool:
    """A sum needs the vector unit, so it holds up the core, unless the compiler gives it to a SparseCore."""
    return primitive_of(op).collective not in ("all-reduce", "reduce-scatter") or _uses_sparse_cores(chip)


def hidden_share(chip: Chip) -> float:
    """Of a collective that runs beside work. A SparseCore leaves the core alone."""
    return 1.0 if _uses_sparse_cores(chip) else 1 - fitted.UNHIDDEN_SHARE


def is_collective_matmul(op: Op) -> bool:
    """Whether the partitioner cuts it and its matmul into the steps of a ring (a windowed einsum), which overlap."""
    if not op.params.get("implied") or primitive_of(op).collective not in ("all-gather", "reduce-scatter"):
        return False
    is_large = max(tensor.data_bytes for tensor in op.inputs + op.outputs) >= _LEAST_WINDOWED_BYTES
    return is_large and group_size(op) <= _LONGEST_RING


def _uses_sparse_cores(chip: Chip) -> bool:
    """The default from Ironwood on, by MaxText's `benchmarks/xla_flags_library.py`."""
    return bool(chip.sparse_cores) and chip.name.startswith(("v7", "v8"))


def launch_seconds(chip: Chip) -> float:
    """What a collective takes to start, besides what any kernel does."""
    return fitted.SPARSE_CORE_LAUNCH_SECONDS if _uses_sparse_cores(chip) else 0.0


def network_time(op: Op, chip: Chip, slices_by_axis: Mapping[str, int]) -> NetworkTime:
    """A group that spans slices works in two stages. Between slices, each device sends only its share of its own."""
    slices = math.prod(math.gcd(slices_by_axis.get(axis.name, 1), axis.size) for axis in op.params["mesh_axes"])
    slices = math.gcd(slices, chip.slices)
    devices = group_size(op) // slices
    whole = max(sum(tensor.data_bytes for tensor in side) for side in (op.inputs, op.outputs))
    collective = primitive_of(op).collective
    if collective == "collective-permute":
        sent = whole * op.params.get("sent_share", 1)
        if slices > 1:
            return NetworkTime(0.0, sent / chip.dcn_rate + _DCN_SECONDS)
        return NetworkTime(sent / _ici_rate(chip) + _HOP_SECONDS, 0.0)
    # A sum is a reduce-scatter and then an all-gather.
    rounds, waits = 2 if collective == "all-reduce" else 1, not op.params.get("combined")
    route, rate = _route(devices, chip), _ici_rate(chip)
    within = whole * (devices - 1) / devices / (rate * route.links)
    between = whole * (slices - 1) / slices / chip.dcn_rate
    if collective == "all-to-all":
        within = max(within, whole * route.narrowest_cut / 4 / rate)
    else:
        between /= devices
    return NetworkTime(
        rounds * (within + route.hops * _HOP_SECONDS * waits) * (devices > 1),
        rounds * (between + _DCN_SECONDS * waits) * (slices > 1),
    )


def _ici_rate(chip: Chip) -> float:
    return chip.reached("ici_rate") or published_chip(ici_stand_in(chip) or chip.name).reached("ici_rate")
