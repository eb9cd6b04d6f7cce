"""Finds the unbroken runs of reshapes, transposes, slices and joins. Each is one cause, whatever its copies."""

from collections import defaultdict, deque
from collections.abc import Iterable

from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op, Tensor
from tpulint.ir.traversal import every_op

_REARRANGING = ("reshape", "transpose", "slice", "concatenate")


def rearranges(op: Op) -> bool:
    return kind_of(op) in _REARRANGING and op.primitive != "dynamic_slice"


def passes_on(op: Op) -> bool:
    """Whether its result holds what its operands do."""
    if op.primitive == "broadcast_in_dim":
        return bool(op.inputs) and op.inputs[0].size > 1
    return rearranges(op) or op.primitive in ("convert_element_type", "dynamic_update_slice", "sharding_constraint")


class Rearrangements:
    def __init__(self, block: Block) -> None:
        self.readers: dict[int, list[Op]] = defaultdict(list)
        """By tensor id."""
        self._makers: dict[int, Op] = {}
        for op in every_op(block):
            for tensor in op.inputs:
                self.readers[tensor.id].append(op)
            self._makers.update((tensor.id, op) for tensor in op.outputs)

    def around(self, tensors: Iterable[Tensor]) -> list[Op]:
        """The run that makes or reads these, the nearest ops first."""
        waiting, found = deque(tensors), dict[int, Op]()
        while waiting:
            tensor = waiting.popleft()
            for op in (self._makers.get(tensor.id), *self.readers[tensor.id]) if tensor.size > 1 else ():
                if op and id(op) not in found and passes_on(op):
                    found[id(op)] = op
                    waiting.extend((*op.outputs, *op.inputs))
        return list(filter(rearranges, found.values()))
