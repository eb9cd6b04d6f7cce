from collections.abc import Iterator

from tpulint.cost.liveness import LiveArray
from tpulint.cost.mesh_costs import replicated_arrays
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding, Severity
from tpulint.graph import Op
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.units import memory, percent, plural

_NOTE_FROM = 1 / 4
"""Of each threshold."""
_MOST_RELATED = 3


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits, skip = subject.estimate, subject.thresholds, subject.silenced(RULE.code)
    if not estimate or not (sharding := estimate.program.sharding):
        return
    readers = {tensor.id: op for op in reversed(estimate.program.body.ops) for tensor in op.inputs}

    def op_of(array: LiveArray) -> Op | None:
        return array.op or readers.get(array.tensor.id)

    arrays = [array for array in replicated_arrays(estimate) if not ((op := op_of(array)) and skip(op))]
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
