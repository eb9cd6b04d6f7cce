"""Finds the kernels that only move data, and the passes over HBM that no matmul hides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tpulint.cost.lowering.vmem import unstaged_bytes
from tpulint.cost.lowering.work import Array
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.cost.timing.schedule import Schedule, Slot
from tpulint.cost.waste import Waste
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op
from tpulint.ir.rearrangements import Rearrangements

_SAME_DATA = ("slice", "copy", "update")
_TURNING = ("slice", "transpose", "reshape", "broadcast")
_SMALL_PIECE = 1 / 8


@dataclass(frozen=True)
class Copies:
    wastes: Sequence[Waste]
    other_seconds: float
    """The rest of the step."""

    @property
    def seconds(self) -> float:
        """The whole step."""
        return self.other_seconds + sum(waste.seconds for waste in self.wastes)


def foreseen_copies(timeline: Timeline) -> Copies:
    """At the least that they cost, which is their bytes that cannot stay in VMEM.

    `how` is `strided`, `reversed`, `transpose` or `reshape`. For a join it is `restack` for an argument cut up and
    joined again, `append` for a little added to one, or `join`.
    """
    wastes, other_seconds = [], timeline.seconds
    for schedule, times in timeline.runs:
        for op, how, slots in (*_layout_copies(schedule), *_copying_joins(schedule)):
            size = sum(unstaged_bytes(slot.group, timeline.chip) for slot in slots)
            seconds = size / timeline.chip.hbm_rate
            other_seconds -= times * sum(slot.seconds for slot in slots)
            kernels = tuple(slot.kernel for slot in slots if slot.kernel)
            wastes.append(Waste(op, seconds * times, size * times, times, how, kernels))
    return Copies(list(_by_cause(wastes, timeline)), max(other_seconds, 0.0))


def _by_cause(wastes: list[Waste], timeline: Timeline) -> Iterator[Waste]:
    """The compiler places a run's copies as it likes, so all are charged to the run's costliest op."""
    runs = Rearrangements(timeline.program.body) if wastes else None
    causes: dict[int, Waste] = {}
    for waste in sorted(wastes, key=lambda waste: -waste.seconds):
        cause = causes.get(waste.op.outputs[0].id)
        if runs and not cause:
            causes.update((tensor.id, waste) for op in runs.around(waste.op.outputs) for tensor in op.outputs)
        yield waste._replace(op=cause.op, how=cause.how) if cause else waste


def _layout_copies(schedule: Schedule) -> Iterator[tuple[Op, str, list[Slot]]]:
    for slot in schedule.slots:
        if slot.kernel and slot.kernel.kind == "copy" and kind_of(op := slot.kernel.root) in _TURNING:
            how = how_copied(op)
            yield op, "strided" if how in ("slice", "pad") else how, [slot]


def how_copied(op: Op) -> str:
    """The case that a rearranging op is, should it copy."""
    kind = kind_of(op)
    if kind != "slice":
        return {"transpose": kind, "concatenate": "join"}.get(kind, "reshape")
    if any(stride > 1 for stride in op.params.get("strides") or ()):
        return "strided"
    return {"rev": "reversed", "pad": "pad"}.get(op.primitive, "slice")


def _copying_joins(schedule: Schedule) -> Iterator[tuple[Op, str, list[Slot]]]:
    counted: set[Kernel] = set()
    writers = {array: slot for slot in schedule.slots for array in slot.group.writes}
    for slot in schedule.slots:
        if slot.kernel and kind_of(slot.op) == "concatenate":
            how = _kind_of_join(slot)
            cuts = [cut for piece in slot.group.lead.inputs for cut in _cuts(piece, writers) if how == "restack"]
            slots = {each.kernel: each for each in (slot, *cuts) if each.kernel and each.kernel not in counted}
            counted.update(slots)
            yield slot.op, how, list(slots.values())


def _source(array: Array) -> Array:
    while array.maker and (array.maker.role in _SAME_DATA or kind_of(array.maker.op) == "concatenate"):
        array = array.maker.inputs[0]
    return array


def _kind_of_join(slot: Slot) -> str:
    pieces, size = slot.group.lead.inputs, slot.op.outputs[0].size
    first, *others = {_source(piece) for piece in pieces}
    if not others and not first.maker and first.tensor.size == size and len(first.tensor.shape) > 2:
        along = slot.op.params.get("dimension", slot.op.params.get("axis", 0))
        return "restack" if along == 0 else "join"
    largest = max(pieces, key=lambda piece: piece.bytes)
    return "append" if not _source(largest).maker and size - largest.tensor.size <= size * _SMALL_PIECE else "join"


def _cuts(piece: Array, writers: dict[Array, Slot]) -> Iterator[Slot]:
    while piece.maker and piece.maker.role in _SAME_DATA:
        if piece.maker.role != "update" and piece in writers:
            yield writers[piece]
        piece = piece.maker.inputs[0]
