"""How arrays pass into and out of the bodies of loops and branches."""

from collections.abc import Iterator
from typing import NamedTuple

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


def passed_in(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    """Each input of a loop or a branch, with the body's name for it. What the body does not take comes first."""
    pairs = zip(reversed(op.inputs), reversed(body.inputs))
    return ((outer, inner) for outer, inner in pairs if outer.dtype == inner.dtype)


def passed_out(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    """Each result of a body, with the name that it has outside."""
    pairs = zip(body.outputs, op.outputs) if len(body.outputs) == len(op.outputs) else ()
    return ((inner, outer) for inner, outer in pairs if inner.dtype == outer.dtype)


class LoopShape(NamedTuple):
    """How many of a loop body's inputs are the same on every trip, and how many it carries. Slices follow."""

    constants: int
    carried: int


def loop_shape(op: Op, body: Block) -> LoopShape:
    if op.primitive == "while" and body is op.bodies[0] and len(body.outputs) == len(op.outputs):
        return LoopShape(len(body.inputs) - len(body.outputs), len(body.outputs))
    if op.primitive != "scan":
        return LoopShape(0, 0)
    carried = sum(inner.shape == outer.shape for inner, outer in zip(body.outputs, op.outputs))
    whole = sum(inner.shape == outer.shape for inner, outer in zip(body.inputs, op.inputs))
    return LoopShape(whole - carried, carried)


def is_loop(op: Op) -> bool:
    return op.primitive in ("scan", "while") and bool(op.bodies)


def carried_inputs(op: Op) -> range:
    """The places of the inputs that a loop carries. Its first results are their last values."""
    constants, carried = loop_shape(op, op.bodies[0])
    start = constants if op.primitive == "scan" else len(op.inputs) - carried
    return range(start, start + carried)
