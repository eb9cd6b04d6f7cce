"""A call's dataflow as one graph, with each loop's body taken once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tpulint.ir.control_flow import links
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Tensor

_REARRANGES = ("marker", "reshape", "transpose", "broadcast", "collective", "slice")


class Edge(NamedTuple):
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    is_link: bool = False
    """It only hands one array to a body, or back from it, or past a barrier."""

    @property
    def keeps_values(self) -> bool:
        return self.is_link or kind_of(self.op) in _REARRANGES or self.op.primitive == "convert_element_type"


def passed_to(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    """Each of the op's inputs that the body takes, with the body's name for it."""
    if op.primitive == "shard_map":
        return zip(op.inputs, body.inputs)
    return ((op.inputs[outer], body.inputs[inner]) for inner, outer in links(op, body).inputs.items())


def _returned(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    if op.primitive == "shard_map":
        return zip(body.outputs, op.outputs)
    return ((body.outputs[inner], op.outputs[outer]) for inner, outer in links(op, body).outputs.items())


def _edges(block: Block) -> Iterator[Edge]:
    for op in block.ops:
        if op.bodies and op.primitive in ("scan", "while", "cond", "shard_map"):
            for body in op.bodies:
                yield from (Edge(op, (outer,), (inner,), True) for outer, inner in passed_to(op, body))
                yield from _edges(body)
                yield from (Edge(op, (inner,), (outer,), True) for inner, outer in _returned(op, body))
        elif len(op.inputs) == len(op.outputs) > 1 and kind_of(op) in ("marker", "collective"):
            yield from (Edge(op, (old,), (new,), True) for old, new in zip(op.inputs, op.outputs))
        else:
            yield Edge(op, op.inputs, op.outputs)


class Flow:
    def __init__(self, block: Block) -> None:
        self.edges = list(_edges(block))
        self.readers: dict[int, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            for tensor in edge.inputs:
                self.readers[tensor.id].append(edge)
        backward = (edge for edge in self.edges if not edge.is_link and is_backward(edge.op))
        self.after_gradients = self.derived(tensor.id for edge in backward for tensor in edge.outputs)
        """The ids of the backward pass's arrays, and of all that is computed from them."""

    def derived(self, ids: Iterable[int]) -> set[int]:
        """These, and all that is computed from them."""
        found = set(ids)
        for edge in self.edges:
            if any(tensor.id in found for tensor in edge.inputs):
                found.update(tensor.id for tensor in edge.outputs)
        return found

    def sources(self, ids: Iterable[int], follows: Callable[[Edge, Tensor], bool] = lambda *_: True) -> set[int]:
        """These, and all that they are computed from by way of the inputs that `follows` accepts."""
        found = set(ids)
        for edge in reversed(self.edges):
            if any(tensor.id in found for tensor in edge.outputs):
                found.update(tensor.id for tensor in edge.inputs if follows(edge, tensor))
        return found
