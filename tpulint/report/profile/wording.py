"""The profile's sentences, which the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.base.units import count, decimal, memory, percent
from tpulint.commands.profile import ChipProfile, Profile, TargetProfile, chip_label
from tpulint.cost.timing.uncertainty import OTHER_PROGRAMS
from tpulint.diagnostics.findings import TargetSummary
from tpulint.hardware.prices import LIST_SOURCE
from tpulint.report import figures
from tpulint.report.profile.compiler import trouble
from tpulint.report.profile.tables import bound_text, fits, host_text, ratio_text, share_text, time_text

GRAVE_DOUBTS = ("Guessed", "Not priced")
_LEAST_SHARE = 0.005


class Figure(NamedTuple):
    name: str
    value: str
    context: str
    alarming: bool = False


def headline(step: ChipProfile) -> list[Figure]:
    timeline, chip, total = step.timeline, step.chip, step.breakdown.total
    time = f"likely {figures.time_range(step.summary)}" * bool(timeline.seconds)
    if total.backward_seconds:
        time += f"; {percent(total.backward_seconds / total.seconds)} is the backward pass"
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
        *_throughput(step.summary, timeline.program.workload.model_flops),
        Figure("MXU use", share_text(timeline.mxu_use), mxu),
        Figure("Intensity", f"{ratio_text(timeline.intensity)} FLOP/B", ridge),
        Figure("Host transfer", host_text(step), host),
        Figure("Peak memory", memory(peak), room, alarming=not fits(step)),
    ]


def _throughput(target: TargetSummary, flops: int) -> Iterator[Figure]:
    """Of the whole slice."""
    if target.parameters:
        yield Figure("Parameters", count(target.parameters), f"{target.parameters:,}")
    on_all = ", on all devices" * bool(target.mesh)
    low, high = (each / (target.seconds or 1) for each in target.seconds_range or (0, 0))
    for name, each, rate in (
        ("Examples", target.examples, target.examples_per_second),
        ("Tokens", target.tokens, target.tokens_per_second),
    ):
        if each and rate:
            likely = f"likely {count(float(f'{rate / high:.2g}'))} to {count(float(f'{rate / low:.2g}'))}"
            pace = "at the pace of the host's link" if target.limit == "input" else likely
            yield Figure(name, f"{count(rate)}/s", f"{pace}; {each:,} in a step{on_all}")
    if target.mfu:
        yield Figure("MFU", share_text(target.mfu), f"{decimal(flops, 'FLOP')}, leaving out what is computed again")
    if target.dollars_per_hour is not None:
        unit = figures.unit_of(target)
        bulk = figures.bulk_price(target, unit)
        amount = "" if bulk is None else f"{figures.dollars(bulk)} for {figures.BULK_NAMES[unit]}, "
        source = "at the list price" if target.price_source == LIST_SOURCE else "at the price in your settings"
        yield Figure("Price", f"{figures.dollars(target.dollars_per_hour)}/h", amount + source)


def limits_text(step: ChipProfile) -> str:
    shares = step.bottleneck.shares.items()
    return ", ".join(f"{bound_text(limit)} {share_text(share)}" for limit, share in shares if share >= _LEAST_SHARE)


def row_range_text() -> str:
    low, high = OTHER_PROGRAMS
    return f"A row's time is likely {low:g} to {high:g} times that shown."


def verdict_text(step: ChipProfile) -> tuple[str, str]:
    """The bound, and the reason for it with the advice."""
    if not step.timeline.seconds:
        return "no work", "the call does no work that tpulint prices."
    bound, reason, advice = figures.bound_name(step.summary), step.bottleneck.reason, step.bottleneck.advice
    return f"{bound}-bound", f"{reason}. {advice[:1].upper()}{advice[1:]}."


def op_counts(step: ChipProfile) -> str:
    counts = sorted(step.timeline.op_counts.items(), key=lambda item: (item[0] != "matmul", -item[1]))
    return ", ".join(f"{times:,} {kind}" for kind, times in counts if times) or "none"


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
