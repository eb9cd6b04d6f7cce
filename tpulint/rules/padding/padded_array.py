from collections import defaultdict
from collections.abc import Iterator

from tpulint.base.units import memory, percent
from tpulint.cost.stored_arrays import StoredArray, stored_arrays
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.hardware.chips import LANES
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject, unless_guessed

_LEAST_GROWTH = 1.5
_NOTE_FROM = 1 / 8
"""Of the threshold."""


def check(subject: Subject) -> Iterator[Finding]:
    if not subject.timeline:
        return
    threshold, skip = subject.thresholds.memory_padding_mib * 2**20, subject.silenced(RULE.code)
    causes: dict[tuple[bool, object], list[StoredArray]] = defaultdict(list)
    compiled = subject.compiled if subject.compiled and subject.compiled.executable else None
    for array in compiled.padded if compiled else stored_arrays(subject.timeline):
        wasteful = array.growth >= _LEAST_GROWTH and array.wasted_bytes >= threshold * _NOTE_FROM
        # TPU803 tells of what a Pallas kernel pins.
        in_kernel = array.pinned and array.op and array.op.primitive == "pallas_call"
        if wasteful and not in_kernel and not (array.op and skip(array.op)):
            # Under convolutions, one small batch is the cause for all the layers.
            causes[array.pinned, array.tile[0] if array.pinned else array.tile].append(array)
    for arrays in causes.values():
        worst = max(arrays, key=lambda array: array.wasted_bytes)
        severity: Severity = "warning" if worst.wasted_bytes >= threshold else "note"
        sizes = f"takes {memory(worst.stored_bytes)} for {memory(worst.tensor.data_bytes)} of data"
        cheap = f"; cheap, at under {memory(threshold)} of padding" if severity == "note" else ""
        pinned = ", in the layout that a convolution pins" if worst.pinned else ""
        frames = {array.op.frames[0]: array for array in arrays if array.op and array.op.frames}
        frame = frame_of(worst.op)
        yield RULE.finding(
            subject,
            frame,
            *unless_guessed(subject, severity, f"{worst.tensor} {sizes}{pinned}{cheap}"),
            _advice(worst),
            occurrences=len(arrays),
            basis="compiler" if compiled else "estimate",
            label=f"{worst.tensor}{worst.layout} grows {worst.growth:.3g}x",
            detail=f"{memory(worst.wasted_bytes)} of padding, "
            f"{percent(worst.wasted_bytes / subject.chip.hbm_bytes)} of a {subject.chip.name}'s HBM",
            cost={
                "shape": list(worst.tensor.shape),
                "data_bytes": worst.tensor.data_bytes,
                "padded_bytes": worst.stored_bytes,
                "wasted_bytes": worst.wasted_bytes,
                "pinned": worst.pinned,
            }
            | ({"layout": worst.layout} if compiled else {}),
            seconds=2 * sum(array.wasted_bytes for array in arrays) / subject.chip.hbm_rate,
            related=tuple(
                subject.related(other, f"{array.tensor} grows {array.growth:.3g}x")
                for other, array in frames.items()
                if other != frame
            ),
        )


def _advice(array: StoredArray) -> str:
    if array.pinned:
        return (
            f"a convolution tiles its batch ({array.tile[0]}) and channels ({array.tile[1]}), and one must fill "
            f"{LANES} lanes: raise the batch, fold an axis that the window does not span into it, "
            "or fold pixels into channels"
        )
    return f"no axis comes close to filling {LANES} lanes: merge axes, or make one a multiple of {LANES}"


RULE = Rule("TPU103", "padded-array", "An array takes far more memory than its data", check)
