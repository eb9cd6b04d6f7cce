"""Finds the arguments that a call replaces, and whose memory it could therefore reuse."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.ir.control_flow import carried_inputs, is_loop, loop_shape
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Tensor
from tpulint.ir.traversal import makers_in


class Undonated(NamedTuple):
    tensors: tuple[Tensor, ...]
    if_donated: Timeline


def undonated_state(timeline: Timeline) -> Undonated | None:
    """`y = f(x)` has results shaped like its arguments too, so state takes evidence.

    That is a run which fed the result back, an update in place, or an elementwise step in a call that takes gradients.
    """
    program = timeline.program
    trains = any(is_backward(op) for op, _ in timeline.ops())
    replaced = set(_replaced(program.body, trains))
    replaced.update(key for key, argument in program.arguments.items() if argument.fed_back)
    room = Counter(tensor[1:] for tensor in program.body.outputs)
    room.subtract(tensor[1:] for tensor in program.body.inputs if tensor.id in program.donated)
    state = []
    for tensor in program.body.inputs:
        if tensor.id in replaced and tensor.id not in program.donated and room[tensor[1:]] > 0:
            room[tensor[1:]] -= 1
            state.append(tensor)
    if not state:
        return None
    donated = program.donated | {tensor.id for tensor in state}
    return Undonated(tuple(state), Timeline(program._replace(donated=donated), timeline.chip))


def _replaced(block: Block, trains: bool) -> Iterator[int]:
    makers = makers_in(block)
    pending = [(tensor, trains) for tensor in block.outputs if tensor.id in makers]
    seen = set(pending)
    while pending:
        tensor, is_update = pending.pop()
        if tensor.id not in makers:
            yield from [tensor.id] * is_update
            continue
        for earlier, updates in _earlier_versions(makers[tensor.id], tensor, trains):
            step = earlier, is_update or updates
            if earlier.shape == tensor.shape and step not in seen:
                seen.add(step)
                pending.append(step)


def _earlier_versions(op: Op, tensor: Tensor, trains: bool) -> Iterator[tuple[Tensor, bool]]:
    """Each with whether the op updates it in place. A gradient is no version of what it is the gradient of."""
    kind = kind_of(op)
    if kind == "scatter":
        yield op.inputs[0], True
    elif kind in ("elementwise", "marker") and not is_backward(op) and "jvp(" not in op.module:
        yield from ((each, False) for each in op.inputs)
    elif is_loop(op) and (index := op.outputs.index(tensor)) < len(carried := carried_inputs(op)):
        body = op.bodies[0]
        inner, one_result = (
            body.inputs[loop_shape(op, body).constants + index],
            body._replace(outputs=(body.outputs[index],)),
        )
        yield op.inputs[carried[index]], inner.id in _replaced(one_result, trains)
