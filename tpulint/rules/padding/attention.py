"""Recognises attention, whose head size the compiler treats unlike other matmul sizes."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.ir.frames import Chain
from tpulint.ir.matmul import free_axes, matmul_of
from tpulint.ir.primitives import has_trait, is_backward, kind_of
from tpulint.ir.program import Op
from tpulint.ir.traversal import readers_in

_SCORE_KEEPING = ("elementwise", "reshape", "transpose", "marker", "broadcast")


class Heads(NamedTuple):
    size: int
    heads_first: bool
    """Laid out as [batch, heads, time, size], not as [batch, time, heads, size]."""


def attention_heads(timeline: Timeline) -> dict[tuple[Chain, int], Heads]:
    """By call chain and head size, which the gradients of an attention matmul share with it."""
    found = {}
    for scores, mixes in softmax_inputs(timeline):
        for mix, value_size in mixes:
            for op, its_size in ((scores, matmul_of(scores).k), (mix, value_size)):
                found[op.frames, its_size] = Heads(its_size, _heads_first(scores))
    return found


def softmax_inputs(timeline: Timeline) -> Iterator[tuple[Op, list[tuple[Op, int]]]]:
    """Each matmul before a softmax. If it is attention, with the matmul that mixes the values, and their size."""
    for schedule, _ in timeline.runs:
        readers = readers_in(schedule.block)
        for scores in schedule.block.ops:
            later = _matmuls_after_softmax(scores, readers) if scores.primitive == "dot_general" else None
            if later is not None:
                yield scores, [mix for op in later if (mix := _mixing(scores, op))]


def _mixing(scores: Op, mix: Op) -> tuple[Op, int] | None:
    shape = matmul_of(mix)
    value_size = shape.n if mix.inputs[0].size == scores.outputs[0].size else shape.m
    # A lone matrix before a softmax is a classifier or a router, unless it mixes values of its size.
    if mix.params["dimension_numbers"][1][0] or (value_size == matmul_of(scores).k and not is_backward(mix)):
        return mix, value_size
    return None


def _matmuls_after_softmax(scores: Op, readers: dict[int, list[Op]]) -> list[Op] | None:
    """None if no softmax follows."""
    size = scores.outputs[0].size
    pending, found = [(scores.outputs[0].id, False)], []
    seen: set[tuple[int, bool]] = set()
    while pending:
        tensor, weighted = pending.pop()
        for op in readers[tensor]:
            if op.primitive == "dot_general" and weighted:
                found.append(op)
            elif kind_of(op) in _SCORE_KEEPING and op.outputs and op.outputs[0].size == size:
                step = (op.outputs[0].id, weighted or has_trait(op, "exponential"))
                # The scores reach their matmul in a few dozen ops; the residual stream goes on for thousands.
                if step not in seen and len(seen) < 64:
                    seen.add(step)
                    pending.append(step)
    # The gradients' matmuls read the scores too, but come later.
    return sorted(found, key=lambda op: op.outputs[0].id)[:1] if any(weighted for _, weighted in seen) else None


def _heads_first(scores: Op) -> bool:
    """Whether every axis that the matmul is batched over comes before time, in both queries and keys."""
    contracted, batched = scores.params["dimension_numbers"]
    return all(
        bool(batch) and max(batch) < min(free_axes(operand, summed, batch), default=0)
        for operand, summed, batch in zip(scores.inputs, contracted, batched)
    )
