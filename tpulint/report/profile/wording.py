"""The profile's sentences, which the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.report.profile import Profile, Step, Target, chip_label
from tpulint.report.profile.compiler import trouble
from tpulint.report.profile.tables import fits, host_text, ratio_text, share_text, time_text
from tpulint.units import decimal, memory, percent

GRAVE_DOUBTS = ("Guessed", "Not priced")


class Figure(NamedTuple):
    name: str
    value: str
    context: str
    alarming: bool = False


def headline(step: Step) -> list[Figure]:
    estimate, chip, total = step.estimate, step.chip, step.breakdown.total
    time = f"{decimal(estimate.matmul_flops, 'FLOP')}, {memory(estimate.traffic_bytes)} moved"
    if total.backward_seconds:
        time += f", {percent(total.backward_seconds / total.seconds)} backward"
    mxu = "no MXU work" if total.padding is None else f"{share_text(total.padding)} of the MXU's work is padding"
    ridge = f"{'above' if estimate.intensity >= chip.ridge else 'below'} the ridge of {ratio_text(chip.ridge)} FLOP/B"
    host = "no input is known to come from the host"
    if estimate.host_seconds:
        host = f"for {memory(estimate.feed.likely)} of input, on top unless prefetched"
    peak, hbm = estimate.memory.peak_bytes, f"{memory(chip.usable_hbm_bytes)} of usable HBM"
    room = f"{percent(peak / chip.usable_hbm_bytes)} of the {hbm}" if fits(step) else f"does not fit in the {hbm}"
    return [
        Figure("Time", time_text(estimate.seconds), time),
        Figure("MXU use", share_text(estimate.mxu_use), mxu),
        Figure("Intensity", f"{ratio_text(estimate.intensity)} FLOP/B", ridge),
        Figure("Host transfer", host_text(step), host),
        Figure("Peak memory", memory(peak), room, alarming=not fits(step)),
    ]


def verdict_text(step: Step) -> tuple[str, str]:
    """The bound, and the reason for it with the advice."""
    if not step.estimate.seconds:
        return "no work", "the call does no work that tpulint prices."
    bound, reason, advice = step.verdict.bound, step.verdict.reason, step.verdict.advice
    return f"{bound}-bound", f"{reason}. {advice[:1].upper()}{advice[1:]}."


def op_counts(step: Step) -> str:
    counts = sorted(step.estimate.op_counts.items(), key=lambda item: (item[0] != "matmul", -item[1]))
    return ", ".join(f"{count:,} {kind}" for kind, count in counts if count) or "none"


def peak_text(step: Step, profile: Profile) -> str:
    line = step.breakdown.line_of(step.estimate.memory.peak_op)
    roles = step.estimate.memory.roles_in_words()
    return f"The peak{f', at {profile.place(line)},' if line else ''} holds {roles or 'nothing'}."


def doubts(target: Target) -> Iterator[tuple[str, list[str]]]:
    """What the figures rest on, by heading."""
    summaries = [outcome.summary for outcome in target.outcomes]
    lists = {
        "Guessed": [item for summary in summaries for item in summary.guessed],
        "Not priced": [item for summary in summaries for item in summary.unpriced],
        "Assumed": [item for summary in summaries for item in summary.assumed],
        "Found": [item for summary in summaries for item in summary.found],
    } | {f"On {step.label}": [step.chip.caveat] for step in target.steps if step.chip.caveat}
    return ((heading, list(dict.fromkeys(items))) for heading, items in lists.items() if items)


def failures(target: Target) -> list[tuple[str, str]]:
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
