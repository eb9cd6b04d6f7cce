from collections.abc import Iterator

from tpulint.base.units import memory, percent, plural
from tpulint.cost.memory.liveness import LiveArray
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op
from tpulint.rules.base import Rule, Subject, unless_guessed

_NOTE_FROM = 1 / 4
"""Of each threshold."""
_MOST_RELATED = 3


def replicated_arrays(timeline: Timeline) -> Iterator[LiveArray]:
    """Those at the peak, largest first. A weight that is gathered for one matmul is sharded, and is not among them."""
    sharding = timeline.program.sharding
    arguments = {tensor.id for tensor in timeline.program.body.inputs}
    for array in timeline.memory.at_peak if sharding else ():
        is_copy = array.role != "argument" and array.tensor.id in arguments
        if sharding and array.tensor.id in sharding.replicated and not is_copy:
            yield array


def check(subject: Subject) -> Iterator[Finding]:
    timeline, limits, skip = subject.timeline, subject.thresholds, subject.silenced(RULE.code)
    if not timeline or not (sharding := timeline.program.sharding):
        return
    readers = {tensor.id: op for op in reversed(timeline.program.body.ops) for tensor in op.inputs}

    def op_of(array: LiveArray) -> Op | None:
        return array.op or readers.get(array.tensor.id)

    arrays = [array for array in replicated_arrays(timeline) if not ((op := op_of(array)) and skip(op))]
    if not arrays:
        return
    largest, total = arrays[0], sum(array.bytes for array in arrays)
    share, least_bytes = total / subject.chip.usable_hbm_bytes, limits.replicated_mib * 2**20
    excess = max(largest.bytes / max(1, least_bytes), share / max(1e-9, limits.replicated_share))
    if excess < _NOTE_FROM:
        return
    if excess < 1:
        excuse = f"; cheap, at {percent(share)} of the memory"
    else:
        excuse = "; a note, since tpulint assumed the sharding" * sharding.is_assumed
    severity: Severity = "note" if excuse else "warning"
    saved = total - total // sharding.devices
    others = [array for array in arrays[1:] if array.bytes >= largest.bytes * _NOTE_FROM]
    more = f", and {plural(len(others), 'other large array')} too" if others else ""
    message = f"each of {sharding.devices} devices holds all {memory(largest.bytes)} of {_named(largest)}{more}{excuse}"
    frame = frame_of(op_of(largest))
    places = {frame_of(op_of(array)): array for array in reversed(others[:_MOST_RELATED])}
    yield RULE.finding(
        subject,
        frame,
        *unless_guessed(subject, severity, message),
        f"split it over a mesh axis, as in PartitionSpec({sharding.mesh[-1].name!r}), at the price of a collective",
        occurrences=1 + len(others),
        label=f"{largest.tensor} is replicated",
        detail=f"{memory(total)} is replicated, {percent(share)} of a {subject.chip.name}'s HBM; "
        f"splitting it would free {memory(saved)} on each device",
        cost={"bytes": largest.bytes, "replicated_bytes": total, "saved_bytes": saved, "devices": sharding.devices},
        related=tuple(subject.related(f, _named(a)) for f, a in places.items() if f != frame),
    )


def _named(array: LiveArray) -> str:
    return f"`{array.name}`" if array.name else str(array.tensor)


RULE = Rule("TPU704", "replicated-array", "A large array is held whole by every device", check)
