from collections.abc import Iterator

from tpulint.cost.batching import like_ops
from tpulint.cost.waste import by_line, total
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, line_finding, with_lines

_NOTE_FROM = 1 / 3


def check(subject: Subject) -> Iterator[Finding]:
    """One list is the cause for all the ops in the loop over it."""
    estimate, skip, limits = subject.estimate, subject.silenced(RULE.code), subject.thresholds
    if not estimate:
        return
    groups = [ops for ops in like_ops(estimate) if ops.length >= limits.like_ops and not skip(ops.waste.op)]
    groups = [ops for ops in groups if not ops.in_turn] or groups
    wastes = [ops.waste for ops in groups]
    if not any(waste.seconds for waste in wastes):
        return
    whole = total(wastes, estimate)
    if whole.share < limits.step_share * _NOTE_FROM:
        return
    worst, op = groups[wastes.index(whole.worst)], whole.worst.op
    over = f" over the list `{worst.source}`" if worst.source else ""
    wording = Wording(
        f"{worst.length} small {op.primitive} ops{over} run one by one, as kernels of their own",
        "keep the arrays stacked in one, and use "
        + ("lax.scan, with all that needs no earlier result batched" if worst.in_turn else "vmap or a batched einsum"),
        ", ".join(map(str, op.inputs[:2])),
        "each needs the result of the last" if worst.in_turn else "",
    )
    finding = line_finding(RULE, subject, whole, wording, limits.step_share, ops=worst.length)
    yield with_lines(finding, subject, by_line(wastes, estimate, skip))


RULE = Rule("TPU310", "unbatched-ops", "Many small like ops over a list could be one batched op", check)
