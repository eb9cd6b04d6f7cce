from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.base.units import memory, percent
from tpulint.cost.memory.liveness import LiveArray
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.frameworks import framework_of
from tpulint.rules.padding.attention import softmax_inputs

_WORDS = {
    "scores": (
        "attention scores",
        "use a fused kernel, such as splash_attention in jax.experimental.pallas.ops.tpu, or take the queries in "
        "blocks with lax.map and jax.checkpoint",
    ),
    "logits": ("logits", "compute the loss over chunks of the tokens, with lax.map and jax.checkpoint"),
}
_FOR_KERAS = {
    "scores": "Keras uses a fused kernel for attention with no mask, no dropout and no returned scores, at a length "
    "that is a multiple of 128; else lower the batch, or build the layer in a keras.RematScope",
    "logits": "lower the batch, or compute the loss over chunks of the tokens, with keras.ops.map and keras.remat",
}
_LISTED_FROM = 1 / 8
_BLOCKS = 8
"""Into which the remedy is taken to cut them."""


_FEWEST_CLASSES = 2048


class Holder(NamedTuple):
    kind: Literal["scores", "logits"]
    op: Op
    """The matmul that makes them."""
    arrays: list[LiveArray]

    @property
    def bytes(self) -> int:
        return sum(array.bytes for array in self.arrays)


def peak_holders(timeline: Timeline) -> Iterator[Holder]:
    """An array counts if it is shaped like the matmul's result, or like a loop's stack of those."""
    unclaimed = [array for array in timeline.memory.at_peak if array.role == "temporary"]
    for op, mixes in softmax_inputs(timeline):
        shape = _long(op.outputs[0].shape)
        own = [a for a in unclaimed if shape in (_long(a.tensor.shape), _long(a.tensor.shape[1:]))]
        if shape and own and (mixes or max(op.outputs[0].shape[-2:]) >= _FEWEST_CLASSES):
            unclaimed = [array for array in unclaimed if array not in own]
            yield Holder("scores" if mixes else "logits", op, own)


def _long(shape: tuple[int, ...]) -> list[int]:
    return sorted(size for size in shape if size > 1)


def check(subject: Subject) -> Iterator[Problem]:
    timeline, skip, peak = subject.timeline, subject.silenced(RULE.code), subject.timeline.memory.peak_bytes
    limits, hbm = subject.thresholds, subject.chip.usable_hbm_bytes
    if peak < limits.scores_share * hbm * _LISTED_FROM:
        return
    for holder in peak_holders(timeline):
        share, (what, advice) = holder.bytes / peak, _WORDS[holder.kind]
        if share < limits.peak_share or skip(holder.op):
            continue
        has_room = holder.bytes < limits.scores_share * hbm and peak < hbm
        shape = _long(holder.op.outputs[0].shape)
        passes = (k for k, _ in timeline.kernels() if any(_long(t.shape) == shape for op in k.ops for t in op.inputs))
        yield Problem(
            frame_of(holder.op),
            f"{what} take {percent(share)} of the estimated peak memory",
            _FOR_KERAS[holder.kind] if subject.program.is_keras else advice + _caution(subject, holder.kind),
            Saves(
                peak_bytes=holder.bytes - holder.bytes // _BLOCKS,
                obstacle="the step has room, and blocks cost FLOPs" * has_room,
            ),
            occurrences=len(holder.arrays),
            label=str(holder.op.outputs[0]),
            detail=f"{memory(holder.bytes)} of {memory(peak)}",
            cost={"kind": holder.kind, "bytes": holder.bytes, "peak_share": share},
            # A fused attention kernel also saves the softmax's passes over HBM.
            kernels=timeline.time_in(passes) if holder.kind == "scores" else {},
            measures=[measure(_LISTED_FROM, scores_share=holder.bytes / hbm)],
        )


def _caution(subject: Subject, kind: str) -> str:
    is_bound = kind == "logits" and framework_of(subject.program, subject.sources) in ("linen", "haiku")
    return "; give that function the last layer's weights as arrays, since a module cannot run in it" * is_bound


RULE = Rule(
    "TPU503",
    "dominant-scores",
    "Attention scores or logits take most of the peak memory",
    check,
    thresholds=("peak-share", "scores-share"),
)
