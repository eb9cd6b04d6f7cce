from collections.abc import Iterator

from tpulint.cost.kinds import COUNTED
from tpulint.cost.starvation import IdleLine, idle_time
from tpulint.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.units import decimal, duration, memory, percent

_RELAYOUT = (
    "let the matmuls produce the order that you need (permute the weights, or use einsum), and keep the last axis whole"
)
_ADVICE = {
    "reshape": _RELAYOUT,
    "transpose": _RELAYOUT,
    "concatenate": "feed the pieces to separate matmuls and add the results, in place of joining them",
    "table copy": "make the rows a multiple of 128 long, and donate an array that is updated, so that it needs no copy",
    "gather": "gather whole rows, and fewer of them",
    "scatter": "update whole rows, and fewer of them",
}
_OTHERWISE = "use bf16 for large activations, take fewer reductions over them, or give the matmuls more width"


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits = subject.estimate, subject.thresholds
    if not estimate:
        return
    idle = idle_time(estimate)
    # With no matmul in sight, the share says nothing if a kernel that was not priced may hold them.
    if idle.share <= limits.idle_share or (estimate.unpriced and not estimate.matmuls):
        return
    if not estimate.matmuls:
        excuse = "; there is no matmul to hide it behind"
    elif estimate.traffic_bytes < limits.idle_traffic_mb * 1e6:
        excuse = f"; cheap, since only {decimal(estimate.traffic_bytes, 'B')} move"
    elif estimate.unpriced:
        excuse = f"; but that leaves out {', '.join(estimate.unpriced)}"
    else:
        excuse = ""
    severity: Severity = "note" if excuse else "warning"
    counts = ", ".join(f"{estimate.op_counts[kind]:,} {kind}" for kind in COUNTED)
    message = f"work that no matmul hides takes {percent(idle.share)} of the estimated time ({counts}){excuse}"
    worst, *others = idle.lines
    yield RULE.finding(
        subject,
        worst.frame,
        *unless_guessed(subject, severity, message),
        _ADVICE.get(worst.kinds[0], _OTHERWISE),
        label=_in_words(worst),
        detail=f"the MXU waits for about {duration(idle.seconds)} of {duration(estimate.seconds)}; "
        f"{memory(estimate.traffic_bytes)} pass through HBM",
        cost={
            "idle_share": idle.share,
            "idle_seconds": idle.seconds,
            "op_counts": estimate.op_counts,
            "op_bytes": estimate.op_bytes,
        },
        seconds=idle.seconds,
        related=tuple(subject.related(line.frame, _in_words(line)) for line in others),
    )


def _in_words(line: IdleLine) -> str:
    return f"{percent(line.share)} of the time: {', '.join(line.kinds)}"


RULE = Rule("TPU301", "starved-mxu", "Most of the time goes to work that no matmul hides", check)
