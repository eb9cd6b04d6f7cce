from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.cost.timing.schedule import Schedule, Slot
from tpulint.cost.waste import Waste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.control_flow import loop_shape
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.indexing import is_indexed, is_slice
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Tensor
from tpulint.ir.traversal import every_op, makers_in, readers_in
from tpulint.ir.workload.flow import Flow
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_FEWEST_TRIPS = 4
_LEAST_SPEED_UP = 2
"""A loop that batching would speed up less is usually there to save memory."""
_ROOM_SHARE = 0.5
"""Of the HBM that the step leaves free."""
_NOT_BATCHED = ("pallas", "unpriced", "collective", "ref")


class SerialMap(NamedTuple):
    waste: Waste
    batch: int
    """How many trips fit in memory at once."""


def serial_maps(timeline: Timeline) -> Iterator[SerialMap]:
    for schedule, times in timeline.runs:
        for slot in schedule.slots:
            if slot.op.primitive == "scan" and slot.trips >= _FEWEST_TRIPS and _is_independent(slot.op):
                yield from _priced(slot, times, timeline)


def _is_independent(loop: Op) -> bool:
    """No trip needs another's result. `vmap` would run both sides of a branch, so a body with one is left alone."""
    (body,) = loop.bodies
    ops = list(every_op(body))
    if any(op.primitive in ("cond", "while") or kind_of(op) in _NOT_BATCHED for op in ops):
        return False
    constants, carried = loop_shape(loop, body)
    own = Flow(body).derived(tensor.id for tensor in body.inputs[constants + carried :])
    if any(_batches_badly(op, own) for op in ops):
        return False
    makers, readers = makers_in(body), readers_in(body)
    # Gradients are accumulated over microbatches on purpose.
    may_add = is_backward(loop) or not any(map(is_backward, ops))

    def only_collects(before: Tensor, after: Tensor) -> bool:
        op, uses = makers.get(after.id), readers[before.id]
        if len(uses) == 1 and uses[0].primitive == "convert_element_type" and uses[0] is not op:
            # A total that starts as a Python number.
            before = uses[0].outputs[0]
        if not op or before.dtype == "key" or (before.dtype, before.shape) == ("u32", (2,)):
            return before == after or bool(op)
        if op.primitive == "add" and before in op.inputs and not before.shape and before.dtype[0] in "iu":
            return any(tensor.id not in makers and tensor not in body.inputs for tensor in op.inputs)
        is_filled = kind_of(op) == "scatter" and op.inputs[0] == before
        is_added = may_add and op.primitive in ("add", "add_any")
        return (is_filled or is_added) and readers[before.id] == [op] and not readers.get(after.id)

    return all(map(only_collects, body.inputs[constants:], body.outputs[:carried]))


def _batches_badly(op: Op, own: set[int]) -> bool:
    """`vmap` makes a grouped convolution of one with its own kernel, and a serial loop of a slice at its own offset."""
    first = {"conv_general_dilated": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}.get(op.primitive)
    return bool(first) and not is_backward(op) and not own.isdisjoint(tensor.id for tensor in op.inputs[first:])


def _priced(slot: Slot, times: int, timeline: Timeline) -> Iterator[SerialMap]:
    (schedule,), chip = slot.bodies, timeline.chip
    body = schedule.block
    varying = Flow(body).derived(tensor.id for tensor in body.inputs[loop_shape(slot.op, body).constants :])
    room = _ROOM_SHARE * (chip.usable_hbm_bytes - timeline.memory.peak_bytes)
    fitting = int(room // _bytes_of_a_trip(schedule, body))
    if fitting < _LEAST_SPEED_UP:
        return
    batch = slot.trips if fitting >= slot.trips else 1 << (fitting.bit_length() - 1)
    inner = [(each, each.kernel, n) for own, n in schedule.with_bodies() for each in own.slots if each.kernel]
    batched = sum(_batched_seconds(each, kernel, batch, varying, timeline) * n for each, kernel, n in inner)
    if (after := batched * slot.trips / batch) * _LEAST_SPEED_UP <= slot.seconds:
        kernels = tuple(kernel for _, kernel, _ in inner)
        yield SerialMap(Waste(slot.op, (slot.seconds - after) * times, 0, times, "", kernels), batch)


def _bytes_of_a_trip(schedule: Schedule, body: Block) -> int:
    """As if all that it writes were alive at once."""
    carried = {tensor.id for tensor in body.outputs}
    written = (array.tensor for own, _ in schedule.with_bodies() for slot in own.slots for array in slot.group.writes)
    return sum(tensor.data_bytes for tensor in written if tensor.id not in carried) or 1


def _batched_seconds(slot: Slot, kernel: Kernel, batch: int, varying: set[int], timeline: Timeline) -> float:
    """It starts once, reads what the trips share once, and gives its matmul the rows of them all."""
    chip, mxu = timeline.chip, kernel.mxu_seconds * batch
    shared = sum(size for array, size in slot.group.reads.items() if array.tensor.id not in varying)
    own = sum(
        min(size, array.tensor.data_bytes) for array, size in slot.group.reads.items() if array.tensor.id in varying
    )
    own = min(kernel.traffic_bytes, own + sum(array.tensor.data_bytes for array in slot.group.writes))
    if kernel.has_matmul and kernel.padded_flops:
        shape, (left, right) = matmul_of(kernel.root), (tensor.id in varying for tensor in kernel.root.inputs[:2])
        if left != right:
            wider = shape._replace(m=shape.m * batch) if left else shape._replace(n=shape.n * batch)
            mxu = kernel.mxu_seconds * padded_flops(wider, chip) / kernel.padded_flops
    is_lookup = any(is_indexed(op) and not is_slice(op) for op in kernel.ops)
    return replace(
        kernel,
        mxu_seconds=mxu,
        vector_seconds=kernel.vector_seconds * batch,
        memory_seconds=kernel.memory_seconds * batch
        if is_lookup
        else (shared + own * batch) / chip.reached("hbm_rate"),
    ).seconds


def check(subject: Subject) -> Iterator[Problem]:
    found = list(serial_maps(subject.timeline))
    for line in worst_lines((each.waste for each in found), subject, RULE.code):
        loop, batch = line.worst.op, min(each.batch for each in found if each.waste in line.wastes)
        wording = Wording(
            f"a loop runs {loop.trips:,} small passes in turn, though none needs another's result",
            "use `jax.vmap`"
            if batch == loop.trips
            else f"use `jax.lax.map(..., batch_size={batch})`, which fits in HBM",
            f"{loop.trips:,} passes",
        )
        problem = line_problem(subject, line, wording, Saves(line.seconds), trips=loop.trips, batch=batch)
        costliest = max(line.worst.kernels, key=lambda kernel: kernel.seconds).root
        is_elsewhere = costliest.frames and line_of(costliest) != line_of(loop)
        yield replace(problem, related=[(frame_of(costliest), "the costliest op of each pass")] * bool(is_elsewhere))


RULE = Rule(
    "TPU312", "serial-map", "A loop runs small independent passes that vmap would batch", check, thresholds=THRESHOLDS
)
