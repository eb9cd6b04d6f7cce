from collections.abc import Iterator

from tpulint.cost.chips import LANES
from tpulint.cost.pallas_padding import PaddedKernel, PaddedOperand, padded_kernels
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.kernel_places import related_lines
from tpulint.units import duration, memory, percent

_LEAST_GROWTH = 1.25
_NOTE_FROM = 1 / 8
"""Of the threshold."""
_REUSE_THAT_PAYS = 32
"""FLOPs for each byte. Fused attention saves far more traffic than heads of half the lanes cost it."""


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits = subject.estimate, subject.thresholds
    if not estimate:
        return
    threshold = limits.kernel_padding_mib * 2**20
    found = (
        padded
        for padded in padded_kernels(estimate, _LEAST_GROWTH)
        if padded.wasted_bytes >= threshold * _NOTE_FROM and not _pays_for_itself(padded)
    )
    for calls in subject.by_line(RULE.code, found, lambda padded: padded.call):
        padded = max(calls, key=lambda each: each.wasted_bytes)
        worst, seconds = padded.operands[0], sum(each.seconds for each in calls)
        share = min(1.0, seconds / estimate.seconds)
        excuse = ""
        if padded.wasted_bytes < threshold:
            excuse = f"; cheap, at under {memory(threshold)} of padding"
        elif share < limits.step_share and padded.wasted_bytes < limits.memory_padding_mib * 2**20:
            excuse = f"; cheap, at {percent(share)} of the step"
        severity: Severity = "note" if excuse else "warning"
        sizes = f"takes {memory(worst.stored_bytes)} for {memory(worst.tensor.data_bytes)} of data"
        copies = "the copies into and out of that layout, and moving the padding," if padded.copies else "moving it"
        yield RULE.finding(
            subject,
            frame_of(padded.call),
            *unless_guessed(subject, severity, f"{worst.tensor} {sizes}, in the layout that a kernel pins{excuse}"),
            _advice(worst),
            occurrences=sum(each.times for each in calls),
            label=f"{', '.join(operand.window.name for operand in padded.operands)} of {padded.kernel.name}",
            detail=f"{memory(padded.wasted_bytes)} of padding; {copies} take{'s' * (not padded.copies)} about "
            f"{duration(seconds)}, {percent(share)} of the estimated step",
            cost={
                "shape": list(worst.tensor.shape),
                "data_bytes": worst.tensor.data_bytes,
                "padded_bytes": worst.stored_bytes,
                "wasted_bytes": padded.wasted_bytes,
                "seconds": seconds,
                "step_share": share,
            },
            seconds=seconds,
            related=related_lines(
                subject, padded.call, [(worst.window.written_at, f"the block of {worst.window.name}")]
            ),
        )


def _pays_for_itself(padded: PaddedKernel) -> bool:
    is_attention = padded.has_softmax and padded.reuse >= _REUSE_THAT_PAYS
    return is_attention and all(operand.growth <= 2 for operand in padded.operands)


def _advice(operand: PaddedOperand) -> str:
    *_, rows, lanes = operand.tensor.shape
    if not operand.pads_lanes:
        return f"a kernel keeps the last two axes in the tile, where {rows} rows pad: put a longer axis second to last"
    fold = f"fold {LANES // lanes} rows into each" if LANES % lanes == 0 and lanes > 1 else "merge it with another axis"
    return (
        f"a kernel keeps the last axis ({lanes}) in the {LANES} lanes: store the array with a long axis last, or {fold}"
    )


RULE = Rule("TPU803", "padded-operand", "A Pallas kernel's layout pads one of its operands", check)
