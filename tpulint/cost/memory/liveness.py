"""Finds how much HBM a call holds at each of its kernels, and which arrays hold it at the peak."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from tpulint.base.units import memory
from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.cost.lowering.vmem import free_vmem, longest_life
from tpulint.cost.lowering.work import Array
from tpulint.cost.timing.schedule import Schedule, Slot
from tpulint.hardware.chips import Chip
from tpulint.ir.control_flow import carried_inputs, is_loop
from tpulint.ir.pallas import kernel_of
from tpulint.ir.program import Op, Program, Tensor

_BORROWING_ROUNDS = 4
_PLURALS = {"temporary": "temporaries"}


class LiveArray(NamedTuple):
    tensor: Tensor
    bytes: int
    role: Literal["argument", "constant", "result", "temporary"]
    op: Op | None
    """What makes it. For a stack that a loop fills, what makes each slice."""
    name: str = ""


class Moment(NamedTuple):
    """One kernel, loop or branch of the call. A loop stands at its fullest throughout."""

    start: float
    seconds: float
    bytes: int
    op: Op


class MemoryUse(NamedTuple):
    peak_bytes: int
    """Arguments, results and temporaries, less what is donated."""
    at_peak: tuple[LiveArray, ...]
    """Largest first. They add up to `peak_bytes`."""
    peak_op: Op | None
    moments: tuple[Moment, ...]

    def by_role(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for array in self.at_peak:
            sizes[array.role] += array.bytes
        return dict(sizes.most_common())

    def roles_in_words(self) -> str:
        return ", ".join(f"{memory(size)} of {_PLURALS.get(role, role + 's')}" for role, size in self.by_role().items())


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that is held from one step to another, both included."""

    array: Array
    first: int
    last: int
    op: Op | None


class _Temporaries(NamedTuple):
    by_slot: list[int]
    peak_slot: int
    at_peak: list[LiveArray]


def memory_use(program: Program, schedule: Schedule, chip: Chip) -> MemoryUse:
    names = {key: argument.name for key, argument in program.arguments.items()}
    held = [LiveArray(t, hbm_bytes(t, chip), "argument", None, names.get(t.id, "")) for t in program.body.inputs]
    held += [LiveArray(tensor, hbm_bytes(tensor, chip), "constant", None) for tensor in program.constants]
    donors: dict[tuple[int, ...], int] = defaultdict(int)
    for tensor in program.body.inputs:
        donors[tensor.size, tensor.bits] += tensor.id in program.donated
    lenders = []
    for tensor, array in zip(program.body.outputs, schedule.lowered.results):
        if donors[tensor.size, tensor.bits]:
            donors[tensor.size, tensor.bits] -= 1
        else:
            held.append(LiveArray(tensor, hbm_bytes(tensor, chip), "result", array.maker.op if array.maker else None))
            lenders.append(array)
    fixed, temporaries = sum(array.bytes for array in held), _temporaries(schedule, chip, lenders)
    starts = accumulate((slot.seconds for slot in schedule.slots), initial=0.0)
    return MemoryUse(
        fixed + max(temporaries.by_slot, default=0),
        tuple(sorted((a for a in held + temporaries.at_peak if a.bytes), key=lambda array: -array.bytes)),
        schedule.slots[temporaries.peak_slot].op if schedule.slots else None,
        tuple(Moment(t, s.seconds, fixed + b, s.op) for t, s, b in zip(starts, schedule.slots, temporaries.by_slot)),
    )


def _temporaries(schedule: Schedule, chip: Chip, lenders: Iterable[Array]) -> _Temporaries:
    """`lenders` are results whose memory stands empty until they are written."""
    if not schedule.slots:
        return _Temporaries([], 0, [])
    buffers, births = buffers_of(schedule)
    inner = {index: _in_bodies(slot, chip) for index, slot in enumerate(schedule.slots) if slot.bodies}
    buffers = left_in_hbm(buffers, schedule, chip)
    rooms = [Buffer(array, births[array], births[array], None) for array in lenders if array in births]
    for attempt in range(_BORROWING_ROUNDS + 1):
        by_slot = totals_of(buffers, len(schedule.slots))
        for index, arrays in inner.items():
            by_slot[index] += sum(array.bytes for array in arrays)
        peak = by_slot.index(max(by_slot))
        live = [buffer for buffer in buffers if buffer.first <= peak <= buffer.last]
        borrowers = set(_borrowers(live, rooms)) if attempt < _BORROWING_ROUNDS else set()
        if not borrowers:
            break
        buffers = [buffer for buffer in buffers if buffer not in borrowers]
    at_peak = [LiveArray(b.array.tensor, b.array.bytes, "temporary", b.op) for b in live]
    return _Temporaries(by_slot, peak, at_peak + inner.get(peak, []))


def _in_bodies(slot: Slot, chip: Chip) -> list[LiveArray]:
    fullest = (_temporaries(body, chip, ()).at_peak for body in slot.bodies)
    return max(fullest, key=lambda arrays: sum(array.bytes for array in arrays))


def buffers_of(schedule: Schedule) -> tuple[list[Buffer], dict[Array, int]]:
    """The temporaries, and the step at which each result's memory is first written."""
    last_use = {array: index for index, slot in enumerate(schedule.slots) for array in slot.group.reads}
    homes: dict[Array, Buffer] = {}
    births: dict[Array, int] = {}
    for index, slot in enumerate(schedule.slots):
        dying = [a for a in slot.group.reads if a in homes and last_use[a] == index and not a.is_result]
        updated = _updated_in_place(slot)
        for array in slot.group.writes:
            last, old = last_use.get(array, index), updated.get(array)
            if old and old not in homes and not old.maker and not is_loop(slot.op):
                homes[array] = Buffer(old, -1, last, None)
                continue
            if old not in dying:
                old = next((a for a in dying if _can_overwrite(slot, a, array)), None)
            if old and old in dying:
                dying.remove(old)
                if homes[old].first < 0 or (array.is_result and array in updated):
                    homes[array] = homes[old]
                    births[array], homes[old].first = homes[old].first, -1
                    continue
                homes[old].last = index - 1
            homes[array] = Buffer(array, index, last, _maker(slot, array))
            if array.is_result:
                births[array] = index
    unique = dict.fromkeys(homes.values())
    return [b for b in unique if b.first >= 0 and b.array.bytes and not b.array.is_result], births


def _updated_in_place(slot: Slot) -> dict[Array, Array]:
    """For each result that takes over an input's memory, that input."""
    work = slot.group.lead
    if is_loop(work.op):
        return dict(zip(work.outputs, (work.inputs[place] for place in carried_inputs(work.op))))
    if work.role == "pallas" and (kernel := kernel_of(work.op)):
        return {work.outputs[result]: work.inputs[source] for source, result in kernel.aliases}
    return {work.outputs[0]: work.inputs[0] for work in slot.group.works if work.role == "update"}


def _can_overwrite(slot: Slot, old: Array, new: Array) -> bool:
    group = slot.group
    return (
        group.role in ("map", "matmul", "reduce")
        and (old.bytes, old.tensor.size) == (new.bytes, new.tensor.size)
        and old not in group.operands
        and old not in group.closed
    )


def _maker(slot: Slot, array: Array) -> Op | None:
    if slot.op.primitive == "scan" and slot.bodies:
        inner = slot.bodies[0].lowered.results[slot.group.lead.outputs.index(array)]
        if inner.maker:
            return inner.maker.op
    return array.maker.op if array.maker else None


def left_in_hbm(buffers: list[Buffer], schedule: Schedule, chip: Chip) -> list[Buffer]:
    """The compiler keeps short-lived arrays in VMEM, as far as they fit. Those at the peak are given it first."""
    room, kept = free_vmem([slot.group for slot in schedule.slots], chip), []
    totals = totals_of(buffers, len(schedule.slots))
    peak = totals.index(max(totals))
    for buffer in sorted(buffers, key=lambda b: (not b.first <= peak <= b.last, b.last - b.first, -b.array.bytes)):
        span, size = range(buffer.first, buffer.last + 1), buffer.array.bytes
        if len(span) <= longest_life(size, chip) and all(
            room[i] >= size and not schedule.slots[i].bodies for i in span
        ):
            for index in span:
                room[index] -= size
        else:
            kept.append(buffer)
    return kept


def totals_of(buffers: list[Buffer], slots: int) -> list[int]:
    changes = [0] * (slots + 1)
    for buffer in buffers:
        changes[buffer.first] += buffer.array.bytes
        changes[buffer.last + 1] -= buffer.array.bytes
    return list(accumulate(changes[:-1]))


def _borrowers(live: list[Buffer], rooms: list[Buffer]) -> Iterator[Buffer]:
    """The temporaries that fit in a result before it is written. A room's `first` is how long it stands empty."""
    free: dict[int, list[Buffer]] = defaultdict(list)
    for room in sorted(rooms, key=lambda room: room.first):
        free[room.array.bytes].append(room)
    sizes = sorted(free)
    for buffer in sorted(live, key=lambda buffer: (-buffer.array.bytes, -buffer.last)):
        for size in sizes:
            if size >= buffer.array.bytes and free[size] and free[size][-1].first > buffer.last:
                free[size].pop().first = buffer.first
                yield buffer
                break
