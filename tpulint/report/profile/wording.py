"""The profile's sentences, which the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.base.units import decimal, memory, percent
from tpulint.commands.profile import ChipProfile, Profile, TargetProfile, chip_label
from tpulint.report.profile.compiler import trouble
from tpulint.report.profile.tables import fits, host_text, ratio_text, share_text, time_text

GRAVE_DOUBTS = ("Guessed", "Not priced")


class Figure(NamedTuple):
    name: str
    value: str
    context: str
    alarming: bool = False


def headline(step: ChipProfile) -> list[Figure]:
    timeline, chip, total = step.timeline, step.chip, step.breakdown.total
    time = f"{decimal(timeline.matmul_flops, 'FLOP')}, {memory(timeline.traffic_bytes)} moved"
    if total.backward_seconds:
        time += f", {percent(total.backward_seconds / total.seconds)} backward"
    mxu = "no MXU work" if total.padding is None else f"{share_text(total.padding)} of the MXU's work is padding"
    ridge = f"{'above' if timeline.intensity >= chip.ridge else 'below'} the ridge of {ratio_text(chip.ridge)} FLOP/B"
    host = "no input is known to come from the host"
    if timeline.host_seconds:
        host = f"for {memory(timeline.feed.likely)} of input, on top unless prefetched"
    peak, hbm = timeline.memory.peak_bytes, f"{memory(chip.usable_hbm_bytes)} of usable HBM"
    room = f"{percent(peak / chip.usable_hbm_bytes)} of the {hbm}" if fits(step) else f"does not fit in the {hbm}"
    room = f"tight, at {room}" if step.summary.fit == "tight" else room
    return [
        Figure("Time", time_text(timeline.seconds), time),
        Figure("MXU use", share_text(timeline.mxu_use), mxu),
        Figure("Intensity", f"{ratio_text(timeline.intensity)} FLOP/B", ridge),
        Figure("Host transfer", host_text(step), host),
        Figure("Peak memory", memory(peak), room, alarming=not fits(step)),
    ]


def verdict_text(step: ChipProfile) -> tuple[str, str]:
    """The bound, and the reason for it with the advice."""
    if not step.timeline.seconds:
        return "no work", "the call does no work that tpulint prices."
    bound, reason, advice = step.bottleneck.bound, step.bottleneck.reason, step.bottleneck.advice
    return f"{bound}-bound", f"{reason}. {advice[:1].upper()}{advice[1:]}."


def op_counts(step: ChipProfile) -> str:
    counts = sorted(step.timeline.op_counts.items(), key=lambda item: (item[0] != "matmul", -item[1]))
    return ", ".join(f"{count:,} {kind}" for kind, count in counts if count) or "none"


def peak_text(step: ChipProfile, profile: Profile) -> str:
    line = step.breakdown.line_of(step.timeline.memory.peak_op)
    roles = step.timeline.memory.roles_in_words()
    return f"The peak{f', at {profile.place(line)},' if line else ''} holds {roles or 'nothing'}."


def doubts(target: TargetProfile) -> Iterator[tuple[str, list[str]]]:
    """What the figures rest on, by heading."""
    summaries = [outcome.summary for outcome in target.outcomes]
    lists = {
        "Guessed": [item for summary in summaries for item in summary.guessed],
        "Not priced": [item for summary in summaries for item in summary.unpriced],
        "Assumed": [item for summary in summaries for item in summary.assumed],
        "Found": [item for summary in summaries for item in summary.found],
    } | {f"On {step.label}": [step.chip.caveat] for step in target.steps if step.chip.caveat}
    return ((heading, list(dict.fromkeys(items))) for heading, items in lists.items() if items)


def failures(target: TargetProfile) -> list[tuple[str, str]]:
    """Each reason why the target did not trace or compile, with the way out."""
    reasons = (
        (
            f"could not trace it{f' for {chip_label(failure.summary)}' if target.steps else ''}: "
            f"{failure.summary.reason} ({failure.span})",
            failure.advice,
        )
        for failure in target.failures
    )
    return list(dict.fromkeys([*reasons, *filter(None, map(trouble, target.steps))]))


def remarks(profile: Profile) -> Iterator[tuple[str, list[str]]]:
    several_files = len({target.path for target in profile.targets}) > 1
    for kind in dict.fromkeys(remark.kind for remark in profile.remarks):
        placed = several_files and kind == "skipped"
        texts = (f"{r.path}: {r.text}" if placed else r.text for r in profile.remarks if r.kind == kind)
        yield kind.capitalize(), list(dict.fromkeys(texts))
