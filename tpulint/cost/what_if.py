"""Prices a program again with other dtypes or another precision, to tell what a change would save."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.sites import line_of
from tpulint.graph import Block, Op, Tensor

_BITS = {"i8": 8, "bf16": 16, "f32": 32, "c64": 64}


class Saving(NamedTuple):
    seconds: float
    time_share: float
    traffic_bytes: int
    traffic_share: float


def passed_in(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    """Each input of a loop or a branch, with the body's name for it. What the body does not take comes first."""
    pairs = zip(reversed(op.inputs), reversed(body.inputs))
    return ((outer, inner) for outer, inner in pairs if outer.dtype == inner.dtype)


def passed_out(op: Op, body: Block) -> Iterator[tuple[Tensor, Tensor]]:
    """Each result of a body, with the name that it has outside."""
    pairs = zip(body.outputs, op.outputs) if len(body.outputs) == len(op.outputs) else ()
    return ((inner, outer) for inner, outer in pairs if inner.dtype == outer.dtype)


def saving(estimate: Estimate, dtypes: Mapping[int, str], change: Callable[[Op], Op] = lambda op: op) -> Saving:
    """With the tensors of these ids in new dtypes, and each op changed."""

    def retyped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(t._replace(dtype=dtypes[t.id], bits=_BITS[dtypes[t.id]]) if t.id in dtypes else t for t in tensors)

    def rewritten(block: Block) -> Block:
        ops = (
            op._replace(inputs=retyped(op.inputs), outputs=retyped(op.outputs), bodies=tuple(map(rewritten, op.bodies)))
            for op in map(change, block.ops)
        )
        return block._replace(inputs=retyped(block.inputs), ops=tuple(ops), outputs=retyped(block.outputs))

    program = estimate.program
    after = replace(estimate, program=program._replace(body=rewritten(program.body)))
    seconds, traffic = max(0.0, estimate.seconds - after.seconds), max(0, estimate.traffic_bytes - after.traffic_bytes)
    return Saving(seconds, seconds / (estimate.seconds or 1), traffic, traffic / (estimate.traffic_bytes or 1))


def costliest_lines(costs: Iterable[tuple[Op, float]]) -> list[Op]:
    """The costliest op of each source line, with the costliest line first."""
    lines: dict[object, list[tuple[Op, float]]] = defaultdict(list)
    for op, cost in costs:
        lines[line_of(op)].append((op, cost))
    ranked = sorted(lines.values(), key=lambda line: -sum(cost for _, cost in line))
    return [max(line, key=lambda entry: entry[1])[0] for line in ranked]
