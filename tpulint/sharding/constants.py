"""Finds the arrays that cost nothing to make, such as masks and zeros. The compiler makes one for each reader."""

from collections.abc import Container

from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op
from tpulint.sharding.manual import is_manual

_CHEAP = ("elementwise", "broadcast", "reshape", "marker")
_LONGEST_CHAIN = 64
"""They are made by recursion."""


def free_arrays(block: Block, fixed: Container[int]) -> dict[int, Op | None]:
    """By id, each with what makes it, or None for a stored constant. The `fixed` ids have a sharding of their own."""
    free: dict[int, Op | None] = {}
    depths: dict[int, int] = {}
    """Of those that depend on no argument."""
    known = {tensor.id for tensor in block.inputs}
    for op in block.ops:
        for tensor in op.inputs:
            if tensor.id not in known and tensor.id not in fixed:
                depths[tensor.id], free[tensor.id] = 0, None
        known.update(tensor.id for tensor in op.outputs)
        for body in () if is_manual(op) else op.bodies:
            free |= free_arrays(body, fixed)
        if not _is_cheap(op) or (result := op.outputs[0]).id in fixed:
            continue
        depth = 1 + max((depths.get(tensor.id, _LONGEST_CHAIN) for tensor in op.inputs), default=0)
        if depth <= _LONGEST_CHAIN:
            depths[result.id] = depth
        is_fill = kind_of(op) == "broadcast" and not any(tensor.shape for tensor in op.inputs)
        if result.shape and (is_fill or result.id in depths):
            free[result.id] = op
    return free


def _is_cheap(op: Op) -> bool:
    is_listed = kind_of(op) in _CHEAP or op.primitive == "slice"
    return is_listed and len(op.outputs) == 1 and op.primitive != "optimization_barrier"
