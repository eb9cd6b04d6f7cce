from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.base.units import memory, percent
from tpulint.cost.memory.liveness import LiveArray
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.padding.attention import softmax_inputs

_WORDS = {
    "scores": (
        "attention scores",
        "use a fused kernel, such as splash_attention in jax.experimental.pallas.ops.tpu, or take the queries in "
        "blocks with lax.map and jax.checkpoint",
    ),
    "logits": ("logits", "compute the loss over chunks of the tokens, with lax.map and jax.checkpoint"),
}
_NOTE_FROM = 1 / 8
"""Of the threshold."""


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


def check(subject: Subject) -> Iterator[Finding]:
    timeline, limits, skip = subject.timeline, subject.thresholds, subject.silenced(RULE.code)
    threshold = limits.scores_share * subject.chip.usable_hbm_bytes
    if not timeline or timeline.memory.peak_bytes < threshold * _NOTE_FROM:
        return
    for holder in peak_holders(timeline):
        share, (what, advice) = holder.bytes / timeline.memory.peak_bytes, _WORDS[holder.kind]
        if share < limits.peak_share or holder.bytes < threshold * _NOTE_FROM or skip(holder.op):
            continue
        severity: Severity = "warning" if holder.bytes >= threshold else "note"
        cheap = f"; cheap, at under {memory(threshold)}" if severity == "note" else ""
        yield RULE.finding(
            subject,
            frame_of(holder.op),
            *unless_guessed(subject, severity, f"{what} take {percent(share)} of the estimated peak memory{cheap}"),
            advice,
            occurrences=len(holder.arrays),
            label=str(holder.op.outputs[0]),
            detail=f"{memory(holder.bytes)} of {memory(timeline.memory.peak_bytes)}",
            cost={"kind": holder.kind, "bytes": holder.bytes, "peak_share": share},
            seconds=2 * holder.bytes / subject.chip.hbm_rate,
        )


RULE = Rule("TPU503", "dominant-scores", "Attention scores or logits take most of the peak memory", check)
