from collections.abc import Iterator

from tpulint.cost.mesh_costs import collectives_by_axis
from tpulint.cost.waste import by_line, total
from tpulint.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.step_share import with_lines
from tpulint.units import decimal, duration, percent


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits = subject.estimate, subject.thresholds
    if not estimate or not (sharding := estimate.program.sharding) or not estimate.seconds:
        return
    share = estimate.network_seconds / estimate.seconds
    axes = collectives_by_axis(estimate)
    if share <= limits.network_share or not axes:
        return
    over, collectives = axes[0]
    lines = by_line(collectives, estimate, subject.silenced(RULE.code))
    if not lines:
        return
    whole, worst, work = total(collectives, estimate), lines[0].worst, estimate.seconds - estimate.network_seconds
    if estimate.network_seconds < limits.network_microseconds * 1e-6:
        excuse = f"; cheap, at about {duration(estimate.network_seconds)}"
    elif estimate.unpriced:
        excuse = f"; but that leaves out {', '.join(estimate.unpriced)}"
    elif not estimate.matmuls and not worst.op.params.get("implied"):
        excuse = "; a note, since the call has no matmul"
    else:
        excuse = ""
    severity: Severity = "note" if excuse else "warning"
    if sharding.batch and over == " and ".join(repr(axis.name) for axis in sharding.batch.axes):
        growth = estimate.network_seconds / (work or 1)
        advice = f"give each device more of the batch (about {max(2, round(growth))} times), or accumulate gradients"
    else:
        advice = f"make {over} smaller and split the batch over those devices instead"
    implied = ", which the shardings imply" if worst.op.params.get("implied") else ""
    message = f"the step is network-bound: collectives take {percent(share)} of its time, most on the mesh axis {over}"
    finding = RULE.finding(
        subject,
        lines[0].frame,
        *unless_guessed(subject, severity, message + excuse),
        advice,
        occurrences=lines[0].times,
        label=f"{worst.how} of {max(worst.op.inputs + worst.op.outputs, key=lambda tensor: tensor.size)}{implied}",
        detail=f"about {duration(whole.seconds)} for {decimal(whole.bytes, 'B')} over {over}, "
        f"against {duration(work)} of work on each device",
        cost={
            "network_share": share,
            "network_seconds": estimate.network_seconds,
            "axes": [axis.name for axis in worst.op.params["mesh_axes"]],
            "collective": worst.how,
            "bytes": whole.bytes,
        },
        seconds=estimate.network_seconds,
    )
    yield with_lines(finding, subject, lines)


RULE = Rule("TPU705", "network-bound", "Collectives take longer than the work between them", check)
