"""How arrays pass into and out of the bodies of loops and branches."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.ir.program import Block, Op, Tensor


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
