"""Finds how much of the peak is attention scores, or logits."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.cost.attention import softmax_inputs
from tpulint.cost.estimate import Estimate
from tpulint.cost.liveness import LiveArray
from tpulint.graph import Op

_FEWEST_CLASSES = 2048


class Holder(NamedTuple):
    kind: Literal["scores", "logits"]
    op: Op
    """The matmul that makes them."""
    arrays: list[LiveArray]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)


def peak_holders(estimate: Estimate) -> Iterator[Holder]:
    """An array counts if it is shaped like the matmul's result, or like a loop's stack of those."""
    unclaimed = [array for array in estimate.memory.at_peak if array.role == "temporary"]
    for op, mixes in softmax_inputs(estimate):
        shape = _long(op.outputs[0].shape)
        own = [a for a in unclaimed if shape in (_long(a.tensor.shape), _long(a.tensor.shape[1:]))]
        if shape and own and (mixes or max(op.outputs[0].shape[-2:]) >= _FEWEST_CLASSES):
            unclaimed = [array for array in unclaimed if array not in own]
            yield Holder("scores" if mixes else "logits", op, own)


def _long(shape: tuple[int, ...]) -> list[int]:
    return sorted(size for size in shape if size > 1)
