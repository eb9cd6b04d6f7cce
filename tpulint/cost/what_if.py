"""Prices a program again with other dtypes or another precision, to tell what a change would save."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.ir.frames import line_of
from tpulint.ir.program import Block, Op, Tensor

_BITS = {"i8": 8, "bf16": 16, "f32": 32, "c64": 64}


class Saving(NamedTuple):
    seconds: float
    time_share: float
    traffic_bytes: int
    traffic_share: float


def saving(timeline: Timeline, dtypes: Mapping[int, str], change: Callable[[Op], Op] = lambda op: op) -> Saving:
    """With the tensors of these ids in new dtypes, and each op changed."""

    def retyped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(t._replace(dtype=dtypes[t.id], bits=_BITS[dtypes[t.id]]) if t.id in dtypes else t for t in tensors)

    def rewritten(block: Block) -> Block:
        ops = (
            op._replace(inputs=retyped(op.inputs), outputs=retyped(op.outputs), bodies=tuple(map(rewritten, op.bodies)))
            for op in map(change, block.ops)
        )
        return block._replace(inputs=retyped(block.inputs), ops=tuple(ops), outputs=retyped(block.outputs))

    program = timeline.program
    after = replace(timeline, program=program._replace(body=rewritten(program.body)))
    seconds, traffic = max(0.0, timeline.seconds - after.seconds), max(0, timeline.traffic_bytes - after.traffic_bytes)
    return Saving(seconds, seconds / (timeline.seconds or 1), traffic, traffic / (timeline.traffic_bytes or 1))


def costliest_lines(costs: Iterable[tuple[Op, float]]) -> list[Op]:
    """The costliest op of each source line, with the costliest line first."""
    lines: dict[object, list[tuple[Op, float]]] = defaultdict(list)
    for op, cost in costs:
        lines[line_of(op)].append((op, cost))
    ranked = sorted(lines.values(), key=lambda line: -sum(cost for _, cost in line))
    return [max(line, key=lambda entry: entry[1])[0] for line in ranked]
