"""Works out, from how often a line's ops repeat in a program, how many passes of a Python loop made them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tpulint.cost.kinds import kind_of
from tpulint.graph import Frame, Op


class Unrolled(NamedTuple):
    loop: Frame
    passes: int
    ops: int
    shares_weights: bool
    """Its passes multiply by the same array, so they are steps in time and not layers."""


def unrolled_loops(ops: Sequence[Op], loops_around: Callable[[Frame], Sequence[Frame]]) -> Iterator[Unrolled]:
    by_chain: dict[tuple[Frame, ...], list[Op]] = defaultdict(list)
    for op in ops:
        by_chain[op.frames].append(op)
    by_nest: dict[tuple[Frame, ...], list[Op]] = defaultdict(list)
    for frames, alike in by_chain.items():
        by_nest[tuple(dict.fromkeys(loop for frame in reversed(frames) for loop in loops_around(frame)))] += alike
    repeats = {nest: _repeats(own) for nest, own in by_nest.items() if nest}
    for nest, total in repeats.items():
        outer = next((repeats[nest[:n]] for n in range(len(nest) - 1, 0, -1) if nest[:n] in repeats), 1)
        inside = [op for other, own in by_nest.items() if other[: len(nest)] == nest for op in own]
        operands = Counter(tensor.id for op in inside if kind_of(op) == "matmul" for tensor in op.inputs)
        passes = total // outer
        yield Unrolled(nest[-1], passes, len(inside), 2 * max(operands.values(), default=0) >= passes)


def _repeats(ops: Sequence[Op]) -> int:
    """The least count that is common. Gradients make multiples of it, and a first or last pass may lose an op."""
    kinds = Counter((op.frames, op.primitive, tuple(tensor.shape for tensor in op.outputs)) for op in ops)
    counts = sorted(count for count in kinds.values() if count > 1)
    for least in counts:
        near = [count for count in counts if least <= count <= least + 1]
        if 5 * len(near) >= len(counts):
            return near[-1]
    return counts[0] if counts else 1
