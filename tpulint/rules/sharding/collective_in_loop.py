import math
from collections.abc import Iterator
from dataclasses import replace

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.cost.timing.schedule import Schedule, Slot
from tpulint.cost.waste import Waste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.control_flow import is_loop, loop_shape
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.primitives import is_backward, kind_of, primitive_of
from tpulint.ir.program import Block, Op, Tensor
from tpulint.ir.traversal import makers_in, readers_in
from tpulint.ir.workload.flow import Flow
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_FEWEST_TRIPS = 4
_ROOM_SHARE = 0.5
"""Of the HBM that the step leaves free."""
_LINEAR = ("convert_element_type", "copy", "reshape", "squeeze", "transpose")
_WORDS = {
    "same": ("each of a loop's {trips} passes repeats the same {name}", "do it once, before the loop"),
    "summed": (
        "each of a loop's {trips} passes does an all-reduce whose result is only added up",
        "add up each device's own terms, and reduce them once after the loop",
    ),
    "split": (
        "a loop runs over an axis that is split among the devices, so each gathers it all and runs all {trips} passes",
        "split another axis, so that each device has its share of every pass; or loop inside `jax.shard_map`",
    ),
    "latency": (
        "each of a loop's {trips} passes waits for its {name}, which takes longer than the work that it splits",
        "replicate the loop's weights, and split the batch instead",
    ),
}


def loop_collectives(timeline: Timeline) -> Iterator[tuple[Waste, Op]]:
    """Each with its loop. Those of sharded layers under a scan differ from pass to pass, and are needed."""
    room = _ROOM_SHARE * (timeline.chip.usable_hbm_bytes - timeline.memory.peak_bytes)
    for schedule, times in timeline.runs:
        for slot in schedule.slots:
            if is_loop(slot.op) and slot.bodies and slot.trips >= _FEWEST_TRIPS:
                found = [*_before(slot, schedule, timeline), *_inside(slot, timeline, room)]
                yield from ((each._replace(seconds=each.seconds * times, times=times), slot.op) for each in found)


def _collectives(schedule: Schedule) -> list[Kernel]:
    return [slot.kernel for slot in schedule.slots if slot.kernel and slot.kernel.kind == "collective"]


def _ways(collective: Op) -> int:
    return math.prod(axis.size for axis in collective.params["mesh_axes"])


def _before(slot: Slot, schedule: Schedule, timeline: Timeline) -> Iterator[Waste]:
    loop, gathers = slot.op, {kernel.root.outputs[0].id: kernel for kernel in _collectives(schedule)}
    sliced = loop.inputs[sum(loop_shape(loop, loop.bodies[0])) :] if loop.primitive == "scan" else ()
    found = [gathers[tensor.id] for tensor in sliced if tensor.id in gathers]
    found = [
        k for k in found if k.root.params.get("implied") and k.root.inputs[0].shape[0] < k.root.outputs[0].shape[0]
    ]
    if found and not is_backward(loop):
        weights, makers = timeline.program.workload.parameter_ids, makers_in(schedule.block)
        splits_data = any(_source(kernel.root.inputs[0], makers).id not in weights for kernel in found)
        work = slot.seconds - slot.trips * sum(kernel.seconds for kernel in _collectives(slot.bodies[0]))
        repeated = work * (1 - 1 / _ways(found[0].root)) * splits_data
        yield Waste(found[0].root, sum(kernel.seconds for kernel in found) + repeated, 0, 1, "split", tuple(found))


def _source(tensor: Tensor, makers: dict[int, Op]) -> Tensor:
    while (op := makers.get(tensor.id)) and (op.primitive in _LINEAR or kind_of(op) == "marker"):
        tensor = op.inputs[0]
    return tensor


def _inside(slot: Slot, timeline: Timeline, room: float) -> Iterator[Waste]:
    schedule, trips = slot.bodies[0], slot.trips
    if not (collectives := _collectives(schedule)):
        return
    body = schedule.block
    constants, carried = loop_shape(slot.op, body)
    varying = Flow(body).derived(tensor.id for tensor in body.inputs[constants:])
    same = [kernel for kernel in collectives if varying.isdisjoint(tensor.id for tensor in kernel.root.inputs)]
    summed = [kernel for kernel in collectives if kernel not in same and _is_only_summed(kernel.root, body, carried)]
    if sum(tensor.data_bytes for kernel in same for tensor in kernel.root.outputs) <= room:
        yield from (Waste(k.root, k.seconds * (trips - 1), 0, 1, "same", (k,)) for k in same)
    yield from (Waste(k.root, k.seconds * (trips - 1), 0, 1, "summed", (k,)) for k in summed)
    rest = [kernel for kernel in collectives if kernel not in same and kernel not in summed]
    rest = [kernel for kernel in rest if primitive_of(kernel.root).collective != "collective-permute"]
    if rest and any(kind_of(op) == "matmul" for op in body.ops) and len(body.inputs) > constants:
        ways, waits = max(_ways(kernel.root) for kernel in rest), sum(kernel.seconds for kernel in rest)
        weights = sum(tensor.data_bytes for tensor in body.inputs[:constants])
        # At worst the batch cannot be split, and each device does the work of them all.
        busy = sum(
            each.kernel.seconds - each.kernel.start_up_seconds
            for each in schedule.slots
            if each.kernel and not each.kernel.is_transfer
        )
        if 0 < weights * ways <= room and (saved := waits - busy * (ways - 1)) > schedule.seconds / 4:
            worst = max(rest, key=lambda kernel: kernel.seconds)
            yield Waste(worst.root, saved * trips, 0, 1, "latency", tuple(rest))


def _is_only_summed(collective: Op, body: Block, carried: int) -> bool:
    if (
        primitive_of(collective).collective != "all-reduce"
        or "max" in collective.primitive
        or "min" in collective.primitive
    ):
        return False
    readers, makers = readers_in(body), makers_in(body)
    totals = {_source(tensor, makers).id for tensor in body.outputs[:carried]}

    def ends_in_total(tensor: Tensor) -> bool:
        def passes(op: Op) -> bool:
            if op.primitive in ("add", "add_any") and op.outputs[0].id in totals:
                return all(readers[each.id] == [op] for each in op.inputs) and all(
                    kind_of(each) == "marker" for each in readers[op.outputs[0].id]
                )
            is_scaled = op.primitive in ("mul", "div") and not op.inputs[1].shape
            is_linear = is_scaled or op.primitive in _LINEAR or kind_of(op) == "marker"
            return is_linear and all(map(ends_in_total, op.outputs))

        return tensor not in body.outputs and bool(readers.get(tensor.id)) and all(map(passes, readers[tensor.id]))

    return all(map(ends_in_total, collective.outputs))


def check(subject: Subject) -> Iterator[Problem]:
    found = list(loop_collectives(subject.timeline))
    loops = {waste.op.outputs: loop for waste, loop in found}
    for line in worst_lines((waste for waste, _ in found), subject, RULE.code):
        op, how = line.worst.op, line.worst.how
        loop, (message, remedy) = loops[op.outputs], _WORDS[how]
        name = primitive_of(op).collective
        is_implied = how in ("same", "summed") and bool(op.params.get("implied"))
        # A loop that autodiff wrote is out of the user's reach.
        is_doubtful = is_implied and (how == "same" or is_backward(loop))
        wording = Wording(
            message.format(trips=f"{loop.trips:,}", name=name),
            remedy + " (with `jax.shard_map`, or a sharding constraint outside it)" * is_implied,
            f"{name} of {max(op.inputs + op.outputs, key=lambda tensor: tensor.size)}",
            "the shardings imply it, and the compiler may move it out of the loop" * is_doubtful,
        )
        problem = line_problem(subject, line, wording, Saves(line.seconds), reason=how, trips=loop.trips)
        yield replace(
            problem, related=[(frame_of(loop), "the loop")] * bool(loop.frames and line_of(loop) != line_of(op))
        )


RULE = Rule(
    "TPU706",
    "collective-in-loop",
    "A loop needs a collective on every pass, and need not",
    check,
    thresholds=THRESHOLDS,
)
