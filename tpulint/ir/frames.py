"""Picks the frame of an op's call chain at which to report it."""

from collections import defaultdict
from collections.abc import Iterable

from tpulint.ir.program import Frame, Op

Chain = tuple[Frame, ...]


def frame_of(op: Op | None) -> Frame | None:
    """The innermost."""
    return op.frames[0] if op and op.frames else None


def line_of(op: Op | None) -> tuple[str, int] | None:
    """Its path and line, by which ops that differ only in their columns or callers are grouped."""
    return op.frames[0][:2] if op and op.frames else None


def telling_frames(ops: Iterable[Op]) -> dict[Chain, Frame]:
    """For each chain of these matmuls, the innermost frame that is not a wrapper.

    A wrapper, such as a project's own `einsum` layer, runs other weights for each of its callers,
    so it is the caller's line that tells the matmuls apart.
    """
    weights: dict[Chain, dict[Frame, set[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(set))
    chains = set()
    for op in ops:
        chains.add(op.frames)
        for depth in range(1, len(op.frames)):
            weights[op.frames[:depth]][op.frames[depth]].add(op.inputs[1].shape)
    wrappers = {inner for inner, callers in weights.items() if len(set(map(frozenset, callers.values()))) > 1}

    def telling(chain: Chain) -> Frame:
        depth = 1
        while chain[:depth] in wrappers and depth < len(chain):
            depth += 1
        return chain[depth - 1]

    return {chain: telling(chain) for chain in chains if chain}
