"""Finds the time that passes behind other kernels: collectives, copies to and from the host, and prefetched weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.lowering.fusion import Group
from tpulint.cost.lowering.work import Array
from tpulint.cost.timing.kernels import Kernel
from tpulint.cost.timing.network import hidden_share, is_collective_matmul, runs_beside_work
from tpulint.hardware.chips import Chip


class Carry(NamedTuple):
    """What one trip of a loop takes from the last, and hands to the next."""

    taken: Sequence[Array]
    handed: Sequence[Array]


def overlapped(
    order: Sequence[Group], kernels: Sequence[Kernel | None], chip: Chip, carry: Carry | None
) -> list[Kernel | None]:
    """The kernels, each with its `hidden_seconds`."""
    result = list(kernels)
    if any(kernel and (kernel.network_seconds or kernel.host_seconds) for kernel in kernels):
        _hide_transfers(order, result, chip, carry)
    if not chip.holds_weights:
        _hide_prefetches(order, result, chip)
    return result


def _hide_transfers(order: Sequence[Group], kernels: list[Kernel | None], chip: Chip, carry: Carry | None) -> None:
    """As XLA's latency-hiding scheduler does, it runs each beside the nearest work that does not depend on it."""
    independent = _Independence(order, carry)
    work = [kernel.seconds if kernel and not kernel.is_transfer else 0.0 for kernel in kernels]
    ici, dcn, host = _Link(work), _Link(work), _Link(work)
    for place, kernel in enumerate(kernels):
        if kernel and kernel.is_transfer:
            beside = independent.of(place)
            on_ici = kernel.network_seconds - kernel.dcn_seconds
            partners = independent.matmuls_beside(place) if is_collective_matmul(kernel.root) else 0
            hidden = ici.lend(on_ici, place, partners | (beside if runs_beside_work(kernel.root, chip) else 0))
            hidden = (hidden + dcn.lend(kernel.dcn_seconds, place, beside)) * hidden_share(chip)
            kernels[place] = replace(kernel, hidden_seconds=hidden + host.lend(kernel.host_seconds, place, beside))


class _Independence:
    """Sets of kernels are the bits of an integer, by their place in the order."""

    def __init__(self, order: Sequence[Group], carry: Carry | None) -> None:
        makers = {array: place for place, group in enumerate(order) for array in group.writes}
        sources = [{makers[array] for array in group.reads if array in makers} for group in order]
        self._before, self._after = [0] * len(order), [0] * len(order)
        for place, own in enumerate(sources):
            self._before[place] = 1 << place
            for source in own:
                self._before[place] |= self._before[source]
        for place in reversed(range(len(order))):
            self._after[place] |= 1 << place
            for source in sources[place]:
                self._after[source] |= self._after[place]
        self._matmuls = [0] * len(order)
        for place, own in enumerate(sources):
            for source in own:
                self._matmuls[place] |= bool(order[source].matmuls) << source
                self._matmuls[source] |= bool(order[place].matmuls) << place
        self._ends = None
        if carry:
            taken, handed = set(carry.taken), set(carry.handed)
            first = sum(1 << place for place, group in enumerate(order) if not taken.isdisjoint(group.reads))
            last = sum(1 << place for place, group in enumerate(order) if not handed.isdisjoint(group.writes))
            self._ends = first, last

    def matmuls_beside(self, place: int) -> int:
        """Those that make its operand or read its result."""
        return self._matmuls[place]

    def of(self, place: int) -> int:
        """What is off a loop's carried path, as a layer's weights and gradients are, moves to a neighbouring trip."""
        before, after = self._before[place], self._after[place]
        if self._ends and not (before & self._ends[0] and after & self._ends[1]):
            return -1
        return ~(before | after)


class _Link:
    """It carries one transfer at a time, so each kernel lends it its own time once."""

    def __init__(self, work: Sequence[float]) -> None:
        self._spare = list(work)
        self._lenders = sum(1 << place for place, seconds in enumerate(work) if seconds)

    def lend(self, wanted: float, place: int, among: int) -> float:
        left = wanted
        for lender in _nearest_first(self._lenders & among, place):
            if left <= 0:
                break
            lent = min(left, self._spare[lender])
            left, self._spare[lender] = left - lent, self._spare[lender] - lent
            if not self._spare[lender]:
                self._lenders ^= 1 << lender
        return wanted - left


def _nearest_first(places: int, centre: int) -> Iterator[int]:
    earlier, later = places & ((1 << centre) - 1), places >> centre << centre
    while earlier or later:
        below, above = earlier.bit_length() - 1, (later & -later).bit_length() - 1
        if earlier and (not later or centre - below <= above - centre):
            earlier ^= 1 << below
            yield below
        else:
            later ^= 1 << above
            yield above


def _hide_prefetches(order: Sequence[Group], kernels: list[Kernel | None], chip: Chip) -> None:
    """While HBM is idle, the compiler fetches into spare VMEM the arguments that later kernels read."""
    rate, room, idle = chip.reached("hbm_rate"), chip.spare_vmem_bytes, 0.0
    for place, (group, kernel) in enumerate(zip(order, kernels)):
        if not kernel:
            idle = 0.0
            continue
        fetched = 0.0
        if idle and group.role != "pallas" and not kernel.is_transfer:
            arguments = sum(size for array, size in group.reads.items() if not array.maker and array.bytes <= room)
            fetched = min(idle, arguments / rate, kernel.memory_seconds)
        if fetched:
            hidden = kernel.seconds - replace(kernel, memory_seconds=kernel.memory_seconds - fetched).seconds
            kernel = kernels[place] = replace(kernel, hidden_seconds=hidden)
        idle = min(room / rate, max(0.0, idle + kernel.seconds - kernel.memory_seconds))
