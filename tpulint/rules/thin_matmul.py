from collections.abc import Iterator

from tpulint.cost.batching import thin_matmuls
from tpulint.cost.waste import by_line, total
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, is_notable, line_finding, with_lines
from tpulint.units import plural

_LEAST_SHARE = 0.5
_NOTE_UNDER = 0.5
"""Of the ridge."""


def check(subject: Subject) -> Iterator[Finding]:
    """One batch size is the cause for all the layers."""
    estimate, skip, limit = subject.estimate, subject.silenced(RULE.code), subject.thresholds.ridge_share
    if not estimate or any("batch" in guess for guess in subject.trace.guessed):
        return
    thin = [m for m in thin_matmuls(estimate) if m.intensity < max(limit, _NOTE_UNDER) * m.ridge]
    thin = [matmul for matmul in thin if matmul.waste.seconds > 0 and not skip(matmul.waste.op)]
    wastes = [matmul.waste for matmul in thin]
    if not thin or not is_notable(whole := total(wastes, estimate), subject, _LEAST_SHARE):
        return
    worst = thin[wastes.index(whole.worst)]
    if subject.trace.origin == "discovered":
        excuse = "the batch may be only an example's"
    else:
        excuse = f"it is over {limit:g} of the ridge" if worst.intensity >= limit * worst.ridge else ""
    lhs, rhs = worst.waste.op.inputs
    wording = Wording(
        f"a matmul of {plural(worst.rows, 'row')} waits for its weights: {worst.intensity:.3g} FLOPs per byte, "
        f"against {subject.chip.name}'s ridge of {worst.ridge:.0f}",
        f"a batch of {worst.rows_for_ridge:,} rows would reach the ridge, in little more time",
        f"{lhs} @ {rhs}",
        excuse,
    )
    figures = {"rows": worst.rows, "rows_for_ridge": worst.rows_for_ridge, "intensity": worst.intensity}
    finding = line_finding(RULE, subject, whole, wording, _LEAST_SHARE, ridge=worst.ridge, **figures)
    yield with_lines(finding, subject, by_line(wastes, estimate, skip))


RULE = Rule("TPU309", "thin-matmul", "Matmuls have too few rows to pay for reading their weights", check)
