"""Pairs the arrays outside a loop or a branch with those inside it."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.ir.control_flow import loop_shape
from tpulint.ir.program import Block, Op, Tensor


class Links(NamedTuple):
    """For each of a body's inputs and outputs, the op's own, by place. A scan's may have one more, leading, axis."""

    inputs: dict[int, int]
    outputs: dict[int, int]
    carried: dict[int, int]
    """For each output that the next trip reads, the input that it becomes."""


def links(op: Op, body: Block) -> Links:
    same = {place: place for place in range(len(body.outputs))}
    constants, carried = loop_shape(op, body)
    fed = {place: constants + place for place in range(carried)}
    if op.primitive == "scan":
        return Links({place: place for place in range(len(body.inputs))}, same, fed)
    if op.primitive == "cond":
        return Links({place: place + 1 for place in range(len(body.inputs))}, same, {})
    if op.primitive == "while" and carried:
        return Links({place: place + op.params["cond_nconsts"] for place in range(len(body.inputs))}, same, fed)
    if op.primitive == "while":
        own, skipped = op.params["cond_nconsts"], op.params["body_nconsts"]
        return Links({place: place + skipped * (place >= own) for place in range(len(body.inputs))}, {}, {})
    return Links({}, {}, {})


def linked_pairs(op: Op) -> Iterator[tuple[Tensor, Tensor]]:
    for body in op.bodies:
        inputs, outputs, carried = links(op, body)
        yield from ((op.inputs[outer], body.inputs[inner]) for inner, outer in inputs.items())
        yield from ((op.outputs[outer], body.outputs[inner]) for inner, outer in outputs.items())
        yield from ((body.inputs[first], body.outputs[last]) for last, first in carried.items())
