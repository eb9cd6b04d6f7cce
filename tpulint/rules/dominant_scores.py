from collections.abc import Iterator

from tpulint.cost.peak_holders import peak_holders
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.units import memory, percent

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


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits, skip = subject.estimate, subject.thresholds, subject.silenced(RULE.code)
    threshold = limits.scores_share * subject.chip.usable_hbm_bytes
    if not estimate or estimate.memory.peak_bytes < threshold * _NOTE_FROM:
        return
    for holder in peak_holders(estimate):
        share, (what, advice) = holder.bytes / estimate.memory.peak_bytes, _WORDS[holder.kind]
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
            detail=f"{memory(holder.bytes)} of {memory(estimate.memory.peak_bytes)}",
            cost={"kind": holder.kind, "bytes": holder.bytes, "peak_share": share},
            seconds=2 * holder.bytes / subject.chip.hbm_rate,
        )


RULE = Rule("TPU503", "dominant-scores", "Attention scores or logits take most of the peak memory", check)
