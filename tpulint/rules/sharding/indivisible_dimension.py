from collections.abc import Iterator

from tpulint.base.arithmetic import round_up
from tpulint.base.units import percent
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.hardware.chips import LANES
from tpulint.ir.program import Frame, Split, Uneven
from tpulint.rules.base import Rule, Subject, unless_guessed


def check(subject: Subject) -> Iterator[Finding]:
    failure, sharding = subject.trace.failure, subject.timeline and subject.timeline.program.sharding
    if failure and failure.uneven:
        yield _finding(subject, [failure.uneven._replace(frames=failure.frames)], is_assumed=False)
    elif sharding:
        causes: dict[Split, list[Uneven]] = {}
        for uneven in sorted(sharding.uneven, key=lambda uneven: not uneven.is_refused):
            if not any(subject.sources.silences(RULE.code, frame.path, frame.line) for frame in uneven.frames):
                causes.setdefault(uneven.split, []).append(uneven)
        for arrays in causes.values():
            yield _finding(subject, arrays, is_assumed=sharding.is_assumed)


def _finding(subject: Subject, arrays: list[Uneven], *, is_assumed: bool) -> Finding:
    first, split = arrays[0], arrays[0].split
    padded = round_up(split.whole, split.ways)
    idle = 1 - split.whole / padded
    severity: Severity
    if is_assumed:
        severity, outcome = "warning", "so it cannot be data-parallel as it is"
    elif first.is_refused:
        severity, outcome = "error", "which jax refuses"
    elif first.is_weight:
        severity, outcome = "warning", "so jax would refuse to store these weights that way"
    else:
        severity = "warning" if idle >= subject.thresholds.padding_share else "note"
        outcome = f"so the compiler pads it, and {percent(idle)} of its shards is padding"
    aligned = round_up(split.whole, split.ways * LANES)
    also = f", or to {aligned} for shards that are a multiple of {LANES}" if padded < aligned <= 1.1 * padded else ""
    frames: dict[Frame, str] = {each.frames[0]: each.array for each in arrays[1:] if each.frames}
    frame = next(iter(first.frames), None)
    message = f"{'a batch of ' * is_assumed}{split.whole} is not divisible by {split.over}, {outcome}"
    return RULE.finding(
        subject,
        frame,
        *unless_guessed(subject, severity, message),
        f"pad it to {padded}{also}; or split another dimension",
        occurrences=len(arrays),
        label=first.array,
        cost={"size": split.whole, "ways": split.ways, "axes": [a.name for a in split.axes], "padded_size": padded},
        related=tuple(subject.related(place, array) for place, array in frames.items() if place != frame),
    )


RULE = Rule("TPU701", "indivisible-dimension", "The mesh does not divide a dimension that it splits", check)
