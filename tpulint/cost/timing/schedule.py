"""A block as the compiler would run it: its kernels in order, and the same for the bodies of its loops and branches."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tpulint.cost.lowering.fusion import Group, fuse
from tpulint.cost.lowering.narrowing import narrow_operands
from tpulint.cost.lowering.vmem import held_in_vmem, staged_bytes
from tpulint.cost.lowering.work import Array, Lowered, lower
from tpulint.cost.timing import fitted
from tpulint.cost.timing.kernels import Kernel, Surroundings, price
from tpulint.cost.timing.multislice import slices_by_axis
from tpulint.cost.timing.overlap import Carry, overlapped
from tpulint.hardware.chips import Chip
from tpulint.ir.control_flow import LoopShape, is_loop, loop_shape
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op, Program


class Slot(NamedTuple):
    group: Group
    kernel: Kernel | None
    bodies: "tuple[Schedule, ...]" = ()

    @property
    def op(self) -> Op:
        return self.kernel.root if self.kernel else self.group.lead.op

    @property
    def trips(self) -> int:
        """One, if the data decides."""
        return 1 if self.op.trips is None else self.op.trips

    @property
    def taken(self) -> "tuple[Schedule, ...]":
        """The bodies that count: of a branch, the costliest."""
        if self.op.primitive == "cond" and self.bodies:
            return (max(self.bodies, key=lambda body: body.seconds),)
        return self.bodies if self.trips else ()

    @property
    def seconds(self) -> float:
        return self.kernel.seconds if self.kernel else self.trips * sum(body.seconds for body in self.taken)


@dataclass
class Schedule:
    block: Block
    lowered: Lowered
    slots: list[Slot]

    @cached_property
    def seconds(self) -> float:
        return sum(slot.seconds for slot in self.slots)

    def with_bodies(self, times: int = 1) -> "Iterator[tuple[Schedule, int]]":
        """Itself and every body below it, each with how often one call runs it."""
        yield self, times
        for slot in self.slots:
            for body in slot.taken:
                yield from body.with_bodies(times * slot.trips)


def schedule_call(program: Program, chip: Chip) -> Schedule:
    return _Scheduler(chip, slices_by_axis(program, chip)).block(program.body, program.donated, None, is_repeated=False)


class _Scheduler(NamedTuple):
    chip: Chip
    slices_by_axis: Mapping[str, int]

    def block(self, block: Block, writable: frozenset[int], shape: LoopShape | None, *, is_repeated: bool) -> Schedule:
        chip = self.chip
        lowered = lower(_with_broadcasts_sunk(block), chip, writable, is_call=shape is None)
        narrow_operands(lowered)
        order, carry = _in_order(fuse(lowered, chip)), None
        resident = held_in_vmem(order, chip)
        if shape:
            constants = lowered.inputs[: shape.constants]
            carry = Carry(lowered.inputs[shape.constants :][: shape.carried], lowered.results[: shape.carried])
            # A loop keeps in VMEM what every trip reads, and then what it carries, if they fit.
            for kept in (constants, [*constants, *carry.taken, *carry.handed]):
                resident.update(kept if sum(array.bytes for array in kept) <= chip.spare_vmem_bytes else ())
        around, kernels = Surroundings(chip, self.slices_by_axis, resident, set()), []
        for group, staged in zip(order, staged_bytes(order, chip)):
            kernels.append(price(group, around, staged))
            around.earlier.update(group.works)
        kernels = overlapped(order, kernels, chip, carry if is_repeated else None)
        if not shape and not chip.holds_weights:
            _start_cold(kernels)
        return Schedule(block, lowered, [Slot(g, kernel, self._bodies(g.lead.op)) for g, kernel in zip(order, kernels)])

    def _bodies(self, op: Op) -> tuple[Schedule, ...]:
        return tuple(self._body(op, body) for body in op.bodies) if kind_of(op) == "control" else ()

    def _body(self, op: Op, body: Block) -> Schedule:
        shape = loop_shape(op, body)
        own = body.inputs[shape.constants :][: shape.carried] if is_loop(op) else body.inputs
        return self.block(body, frozenset(tensor.id for tensor in own), shape, is_repeated=(op.trips or 1) > 1)


def _start_cold(kernels: list[Kernel | None]) -> None:
    for place, kernel in enumerate(kernels):
        if kernel and kernel.start_up_seconds:
            kernels[place] = replace(kernel, start_up_seconds=kernel.start_up_seconds + fitted.COLD_START_SECONDS)
            return


def _with_broadcasts_sunk(block: Block) -> Block:
    """jax hoists a mask out of a scan at its full size. The compiler moves the broadcast back in."""
    broadcasts = {
        op.outputs[0].id: op for op in block.ops if op.primitive == "broadcast_in_dim" and len(op.inputs) == 1
    }

    def sunk(scan: Op) -> Op:
        (body,) = scan.bodies
        outer, inner, first = list(scan.inputs), list(body.inputs), []
        for place in range(loop_shape(scan, body).constants):
            if broadcast := broadcasts.get(outer[place].id):
                small = broadcast.inputs[0]._replace(id=-1 - inner[place].id)
                first.append(broadcast._replace(inputs=(small,), outputs=(inner[place],)))
                outer[place], inner[place] = broadcast.inputs[0], small
        return scan._replace(inputs=tuple(outer), bodies=(Block(tuple(inner), (*first, *body.ops), body.outputs),))

    return block._replace(ops=tuple(sunk(op) if op.primitive == "scan" else op for op in block.ops))


def _in_order(groups: list[Group]) -> list[Group]:
    """The order of the source, but that a kernel which frees more memory than it takes runs as soon as it can."""
    made = {array for group in groups for array in group.writes}
    readers: dict[Array, list[Group]] = defaultdict(list)
    for group in groups:
        for array in made.intersection(group.reads):
            readers[array].append(group)
    waits = Counter(group for its_readers in readers.values() for group in its_readers)
    unread = {array: len(its_readers) for array, its_readers in readers.items()}
    numbers = {group: number for number, group in enumerate(groups)}
    ready: list[tuple[bool, int, int]] = []
    order: dict[Group, None] = {}

    def offer(group: Group) -> None:
        freed = sum(array.bytes for array in group.reads if unread.get(array) == 1 and not array.is_result)
        taken = sum(array.bytes for array in group.writes if not array.is_result)
        heapq.heappush(ready, (freed <= taken, group.position, numbers[group]))

    for group in groups:
        if not waits[group]:
            offer(group)
    while ready:
        group = groups[heapq.heappop(ready)[2]]
        if group in order:
            continue
        order[group] = None
        for array in group.reads:
            if array in unread:
                unread[array] -= 1
                if unread[array] == 1 and not waits[last := next(r for r in readers[array] if r not in order)]:
                    offer(last)
        for reader in (reader for array in group.writes for reader in readers[array]):
            waits[reader] -= 1
            if not waits[reader]:
                offer(reader)
    return list(order)
