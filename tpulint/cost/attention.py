"""Recognises attention, whose head size the compiler treats unlike other matmul sizes."""

from collections import defaultdict
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.kinds import kind_of
from tpulint.cost.mxu import free_axes, matmul_of
from tpulint.cost.sites import Chain
from tpulint.graph import Op

_SCORE_KEEPING = ("elementwise", "reshape", "transpose", "marker", "broadcast")


class Heads(NamedTuple):
    size: int
    heads_first: bool
    """Laid out as [batch, heads, time, size], not as [batch, time, heads, size]."""


def attention_heads(estimate: Estimate) -> dict[tuple[Chain, int], Heads]:
    """By call chain and head size, which the gradients of an attention matmul share with it."""
    found = {}
    for plan, _ in estimate.runs:
        readers: dict[int, list[Op]] = defaultdict(list)
        for op in plan.block.ops:
            for tensor in op.inputs:
                readers[tensor.id].append(op)
        for scores in plan.block.ops:
            if scores.primitive != "dot_general":
                continue
            for mix in _matmuls_after_softmax(scores, readers):
                size, mixed = matmul_of(scores).k, matmul_of(mix)
                value_size = mixed.n if mix.inputs[0].size == scores.outputs[0].size else mixed.m
                # A lone matrix before a softmax is a classifier or a router, unless it mixes values of its size.
                if value_size == size or mix.params["dimension_numbers"][1][0]:
                    for op, its_size in ((scores, size), (mix, value_size)):
                        found[op.frames, its_size] = Heads(its_size, _heads_first(scores))
    return found


def _matmuls_after_softmax(scores: Op, readers: dict[int, list[Op]]) -> list[Op]:
    size = scores.outputs[0].size
    pending, found = [(scores.outputs[0].id, False)], []
    seen: set[tuple[int, bool]] = set()
    while pending:
        tensor, weighted = pending.pop()
        for op in readers[tensor]:
            if op.primitive == "dot_general" and weighted:
                found.append(op)
            elif kind_of(op) in _SCORE_KEEPING and op.outputs and op.outputs[0].size == size:
                step = (op.outputs[0].id, weighted or op.primitive in ("exp", "exp2"))
                # The scores reach their matmul in a few dozen ops; the residual stream goes on for thousands.
                if step not in seen and len(seen) < 64:
                    seen.add(step)
                    pending.append(step)
    # The gradients' matmuls read the scores too, but come later.
    return sorted(found, key=lambda op: op.outputs[0].id)[:1]


def _heads_first(scores: Op) -> bool:
    """Whether every axis that the matmul is batched over comes before time, in both queries and keys."""
    contracted, batched = scores.params["dimension_numbers"]
    return all(
        bool(batch) and max(batch) < min(free_axes(operand, summed, batch), default=0)
        for operand, summed, batch in zip(scores.inputs, contracted, batched)
    )
