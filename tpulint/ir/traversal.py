"""Walks over a block's ops, and its dataflow in both directions."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator

from tpulint.ir.pallas import REFUSAL
from tpulint.ir.program import Block, Frame, Op, Program

_NO_WORK = ("length", "unroll", REFUSAL)
"""Parameters that change no price. Baselines store digests, so a new one must not change them."""


def readers_in(block: Block) -> dict[int, list[Op]]:
    """By tensor id."""
    readers: dict[int, list[Op]] = defaultdict(list)
    for op in block.ops:
        for tensor in op.inputs:
            readers[tensor.id].append(op)
    return readers


def makers_in(block: Block) -> dict[int, Op]:
    return {tensor.id: op for op in block.ops for tensor in op.outputs}


def every_op(block: Block) -> Iterator[Op]:
    """Once each, also those in the branches that the estimate leaves out."""
    for op in block.ops:
        yield op
        for body in op.bodies:
            yield from every_op(body)


def digest_of(program: Program) -> str:
    """Equal for calls that do the same work, wherever their source lies."""
    ops = [(op.primitive, op.inputs, op.outputs, _without_places(op.params), op.trips) for op in every_op(program.body)]
    mesh = program.sharding and program.sharding.mesh
    whole = ops, program.body.inputs, program.body.outputs, sorted(program.donated), program.jitted, mesh
    return hashlib.sha256(json.dumps(whole, default=sorted, skipkeys=True).encode()).hexdigest()[:16]


def _without_places(value: object) -> object:
    """A kernel's parameters hold its ops and their lines."""
    if isinstance(value, dict):
        return {key: _without_places(each) for key, each in value.items() if key not in _NO_WORK}
    if isinstance(value, tuple):
        return [_without_places(each) for each in value if not isinstance(each, Frame)]
    return value
