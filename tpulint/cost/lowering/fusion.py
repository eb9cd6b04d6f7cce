"""Groups work into the kernels that XLA would make.

As XLA does, it fuses first the producer that saves the most bytes, into all of its readers at once, so cheap work is
computed again in each. Then it joins kernels that can share one pass over an array.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tpulint.cost.lowering.work import Array, Lowered, Work
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.indexing import is_indexed
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward, kind_of

_TAKES_PRODUCERS = ("map", "fill", "slice", "join", "reduce", "matmul", "window", "update")
_RECOMPUTABLE = ("map", "fill", "slice", "join")
_MOST_WORKS = 400
"""In work that is computed again in each reader."""
_READERS_PER_RANKING = 64
"""Ranking a producer visits all its readers, so one with many waits for as many changes. Else time is quadratic."""
_WIDEST_NESTED = 512
"""The compiler runs two layers as one kernel if the second has no more outputs than this, and their weights fit."""


@dataclass(eq=False, slots=True)
class Group:
    lead: Work
    """Its matmul if it has one, or else its last work."""
    role: str
    position: int
    works: dict[Work, None]
    reads: dict[Array, int]
    """The bytes that it reads of each array."""
    writes: list[Array]
    closed: set[Array] = field(default_factory=set)
    """Inputs that must be in memory, such as the pieces of a concatenate."""
    operands: set[Array] = field(default_factory=set)
    """Inputs that feed its matmul, as opposed to those that meet the product element by element."""
    matmuls: int = 0
    level: int = 0
    """One more than the highest among its producers. Kernels of one level can merge without making a cycle."""


def fuse(lowered: Lowered, chip: Chip) -> list[Group]:
    """In an order in which each comes after those that it reads."""
    fusion = _Fusion(lowered, chip)
    fusion.fuse_producers()
    return fusion.share_passes()


def _group_of(work: Work) -> Group:
    group = Group(work, work.role, work.position, {work: None}, {a: a.bytes for a in work.inputs}, list(work.outputs))
    if work.role == "slice":
        group.reads[work.inputs[0]] = min(work.inputs[0].bytes, work.outputs[0].bytes)
    elif work.role == "matmul":
        group.matmuls, group.operands = 1, set(work.inputs)
    elif work.role == "update":
        group.closed = set(work.inputs[: None if is_indexed(work.op) else 1])
    elif work.role == "join" and kind_of(work.op) == "concatenate":
        group.closed = {array for array in work.inputs if not (array.maker and array.maker.role == "fill")}
    return group


class _Fusion:
    def __init__(self, lowered: Lowered, chip: Chip) -> None:
        self.groups = dict.fromkeys(map(_group_of, lowered.works))
        self.maker = {array: group for group in self.groups for array in group.writes}
        self.readers: dict[Array, dict[Group, None]] = defaultdict(dict)
        for group in self.groups:
            for array in group.reads:
                self.readers[array][group] = None
        self.room_for_weights, self.mxu_width = chip.vmem_bytes // 4, chip.mxu_width

    def fuse_producers(self) -> None:
        # Broadcasts and scalars have many readers and cost nothing, so they need no ranking.
        for group in reversed(list(self.groups)):
            is_scalar = group.role in _RECOMPUTABLE and len(group.writes) == 1 and not group.writes[0].bytes
            if group.role == "fill" or (is_scalar and len(self.readers[group.writes[0]]) == 1):
                self._fuse(group, [r for r in self.readers[group.writes[0]] if self._accepts(r, group)])
        order = {group: index for index, group in enumerate(self.groups)}
        ranks: dict[Group, int] = {}
        queue: list[tuple[int, int, int, Group]] = []
        changes: Counter[Group] = Counter()

        def rank(group: Group) -> None:
            del changes[group]
            saving = self._plan(group)[0]
            if saving != ranks.get(group, 0):
                ranks[group] = saving
                if saving > 0:
                    heapq.heappush(queue, (-saving, _tie_rank(group), -order[group], group))

        for group in self.groups:
            rank(group)
        while queue or changes:
            if not queue:
                rank(next(iter(changes)))
                continue
            saving, _, _, group = heapq.heappop(queue)
            if group not in self.groups or ranks[group] != -saving:
                continue
            now, takers = self._plan(group)
            if now < -saving:
                rank(group)
                continue
            self._fuse(group, takers)
            ranks[group] = 0
            for other in dict.fromkeys([*takers, *self._large_producers(group)]):
                changes[other] += 1
                if changes[other] * _READERS_PER_RANKING >= sum(len(self.readers[out]) for out in other.writes):
                    rank(other)

    def _large_producers(self, group: Group) -> Iterator[Group]:
        return (self.maker[array] for array in group.reads if array.bytes and array in self.maker)

    def _accepts(self, reader: Group, producer: Group) -> bool:
        out = producer.writes[0]
        if reader.role not in _TAKES_PRODUCERS or out in reader.closed:
            return False
        if not producer.matmuls:
            return len(producer.works) + len(reader.works) < _MOST_WORKS or len(self.readers[out]) == 1
        if reader.reads[out] < out.bytes or reader.role in ("window", "join", "fill"):
            return False
        if not reader.matmuls:
            return reader.role in ("reduce", "update") or reader.writes[0].tensor.size == out.tensor.size
        return self._are_two_layers(producer, reader)

    def _are_two_layers(self, first: Group, second: Group) -> bool:
        """Also a layer's input gradient, and the weight gradient of a narrow layer before it."""
        out = first.writes[0]
        if not (first.matmuls == second.matmuls == 1 and out in second.operands):
            return False
        shape, weights = matmul_of(second.lead.op), _stored_weights(first.lead)
        if weights is None or weights.bytes > self.room_for_weights:
            return False
        if shape.convolution:
            # They nest only if they leave half the MXU empty, and with a stride only on a wide one.
            has_stride = max(second.lead.op.params["window_strides"], default=1) > 1
            widest = max(shape.n, matmul_of(first.lead.op).n)
            if 2 * widest > self.mxu_width or (has_stride and self.mxu_width == LANES):
                return False
        if is_backward(second.lead.op):
            is_narrow = min(shape.m, shape.n) <= _WIDEST_NESTED < max(shape.m, shape.n)
            return is_narrow and shape.batch == 1 and shape.k * max(shape.m, shape.n) == out.tensor.size
        others = (array for array in second.operands if array is not out and array.maker)
        return (
            _stored_weights(second.lead) is not None
            and (shape.n <= _WIDEST_NESTED or len(first.works) == len(second.works) == 1)
            and weights.bytes + second.lead.inputs[1].bytes <= self.room_for_weights
            and all(array.bytes * 8 < out.bytes for array in others)
        )

    def _plan(self, producer: Group) -> tuple[int, list[Group]]:
        """The bytes that fusing it would save, and the readers that would take it."""
        if len(producer.writes) != 1 or not (producer.role in _RECOMPUTABLE or producer.role == "matmul"):
            return 0, []
        out = producer.writes[0]
        readers = self.readers[out]
        takers = [reader for reader in readers if self._accepts(reader, producer)]
        stays = out.is_result or len(takers) < len(readers)
        if not takers or (producer.matmuls and (stays or len(takers) > 1)):
            return 0, []
        saving = 0 if stays else sum(producer.reads.values()) + out.bytes
        for reader in takers:
            reads = reader.reads
            part = reads[out] / out.bytes if out.bytes else 1
            saving += reads[out]
            for array, size in producer.reads.items():
                saving -= min(int(size * part), array.bytes - reads.get(array, 0))
        return saving, takers

    def _fuse(self, producer: Group, takers: list[Group]) -> None:
        out = producer.writes[0]
        for reader in takers:
            read = reader.reads.pop(out)
            part = read / out.bytes if out.bytes else 1
            del self.readers[out][reader]
            for array, size in producer.reads.items():
                reader.reads[array] = min(array.bytes, reader.reads.get(array, 0) + int(size * part))
                self.readers[array][reader] = None
            reader.works.update(producer.works)
            reader.closed |= producer.closed
            if out in reader.operands:
                reader.operands.remove(out)
                reader.operands.update(producer.reads)
            elif producer.matmuls:
                reader.operands |= producer.operands
                reader.lead, reader.position = producer.lead, producer.position
                reader.role = reader.role if reader.role in ("reduce", "update") else "matmul"
            reader.matmuls += producer.matmuls
        if not out.is_result and not self.readers[out]:
            del self.groups[producer], self.maker[out]
            for array in producer.reads:
                del self.readers[array][producer]

    def share_passes(self) -> list[Group]:
        siblings: dict[tuple[int, Array], Group] = {}
        for group in list(self.groups):
            producers = {self.maker[array]: None for array in group.reads if array in self.maker}
            group.level = 1 + max((producer.level for producer in producers), default=0)
            span = _span(group)
            if not span or group.matmuls:
                self._offer(group, siblings)
                continue
            latest = [producer for producer in producers if producer.level == group.level - 1]
            if len(latest) == 1 and self._streams(latest[0], group, span):
                self._merge(latest[0], group)
                continue
            shared = (siblings.get((group.level, array)) for array in group.reads if array.tensor.size >= span)
            if host := next((host for host in shared if host and _span(host) == span), None):
                self._merge(host, group)
            else:
                self._offer(group, siblings)
        return sorted((group for group in self.groups if group.role != "barrier"), key=lambda group: group.level)

    def _offer(self, group: Group, siblings: dict[tuple[int, Array], Group]) -> None:
        if not group.matmuls and _span(group):
            siblings.update(((group.level, array), group) for array in group.reads)

    def _streams(self, producer: Group, reader: Group, span: int) -> bool:
        """Whether the reader can take the producer's results as they are made."""
        taken = [array for array in reader.reads if self.maker.get(array) is producer]
        return (
            producer.role in ("map", "matmul", "reduce")
            and reader.role != "slice"
            and all(a.tensor.size == span and a not in reader.closed and reader.reads[a] == a.bytes for a in taken)
            and all(array.maker and array.maker.role != "reduce" for array in taken)
        )

    def _merge(self, host: Group, guest: Group) -> None:
        del self.groups[guest]
        host.works.update(guest.works)
        for array, size in guest.reads.items():
            del self.readers[array][guest]
            if self.maker.get(array) is not host:
                host.reads[array] = min(array.bytes, host.reads.get(array, 0) + size)
                self.readers[array][host] = None
            elif not array.is_result and not self.readers[array]:
                host.writes.remove(array)
        host.writes += guest.writes
        self.maker.update(dict.fromkeys(guest.writes, host))


def _tie_rank(group: Group) -> int:
    """Work on one array goes before the next matmul. Work that combines two, as a gate does, goes after the last."""
    if group.matmuls:
        return 1
    return 2 * (sum(_is_product(array, group.writes[0]) for array in group.reads) > 1)


def _is_product(array: Array, like: Array) -> bool:
    return array.tensor.size == like.tensor.size and bool(array.maker and array.maker.op.primitive == "dot_general")


def _span(group: Group) -> int:
    """How many elements a kernel steps through, if it is of a kind that can share its pass."""
    if group.role == "reduce":
        return max(tensor.size for tensor in group.lead.op.inputs)
    return group.lead.outputs[0].tensor.size if group.role in ("map", "slice") and group.lead.outputs else 0


def _stored_weights(matmul: Work) -> Array | None:
    weights = matmul.inputs[1]
    while weights.maker and len(weights.maker.inputs) == 1 and weights.maker.role == "map":
        weights = weights.maker.inputs[0]
    return None if weights.maker else weights
