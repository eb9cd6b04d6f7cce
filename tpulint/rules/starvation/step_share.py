"""The threshold and the words that the rules about one line's share of the step have in common."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.copies import foreseen_copies
from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import LineWaste, Waste, by_line
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed

_NOTE_FROM = 1 / 3
"""Of each threshold."""
_MOST_LINES = 4


class Wording(NamedTuple):
    message: str
    help: str
    label: str
    cheap_because: str = ""
    """Why it is a note, whatever its share."""


def check_lines(
    rule: Rule,
    subject: Subject,
    find: Callable[[Timeline], Iterable[Waste]],
    word: Callable[[LineWaste], Wording],
    least_share: float | None = None,
) -> Iterator[Finding]:
    if subject.timeline:
        share = subject.thresholds.step_share if least_share is None else least_share
        for line in by_line(find(subject.timeline), subject.timeline, subject.silenced(rule.code))[:_MOST_LINES]:
            if is_notable(line, subject, share):
                yield line_finding(rule, subject, line, word(line), share)


def check_copies(
    rule: Rule, subject: Subject, cases: Container[str], word: Callable[[LineWaste], Wording]
) -> Iterator[Finding]:
    """Where the compiler has answered, its copies take the place of those that were foreseen."""
    if not subject.timeline:
        return
    compiled = subject.compiled if subject.compiled and subject.compiled.executable else None
    copies, share = compiled.copies if compiled else foreseen_copies(subject.timeline), subject.thresholds.step_share
    wastes = (waste for waste in copies.wastes if waste.how in cases)
    for line in by_line(wastes, copies, subject.silenced(rule.code))[:_MOST_LINES]:
        if is_notable(line, subject, share):
            finding = line_finding(rule, subject, line, word(line), share)
            yield replace(finding, basis="compiler") if compiled else finding


def is_notable(line: LineWaste, subject: Subject, least_share: float) -> bool:
    least_seconds = subject.thresholds.step_microseconds * 1e-6
    return line.share >= least_share * _NOTE_FROM and line.seconds >= least_seconds * _NOTE_FROM


def line_finding(
    rule: Rule, subject: Subject, line: LineWaste, wording: Wording, least_share: float, **figures: Any
) -> Finding:
    assert subject.timeline
    if wording.cheap_because:
        excuse = f"; a note, since {wording.cheap_because}"
    elif line.share < least_share:
        excuse = f"; cheap, at {percent(line.share)} of the step"
    elif line.seconds < subject.thresholds.step_microseconds * 1e-6:
        excuse = f"; cheap, at about {duration(line.seconds)}"
    elif subject.timeline.unpriced:
        excuse = f"; its share is unknown, since {', '.join(subject.timeline.unpriced)} is not priced"
    else:
        excuse = ""
    severity: Severity = "note" if excuse else "warning"
    moved = f"; {memory(line.bytes)} pass through HBM" if line.bytes else ""
    return rule.finding(
        subject,
        line.frame,
        *unless_guessed(subject, severity, wording.message + excuse),
        wording.help,
        occurrences=line.times,
        label=wording.label + (f", {line.times:,} times" if line.times > 1 else ""),
        detail=f"about {duration(line.seconds)}, {percent(line.share)} of the estimated step{moved}",
        cost={"seconds": line.seconds, "step_share": line.share, "bytes": line.bytes, **figures},
        seconds=line.seconds,
    )


def with_lines(finding: Finding, subject: Subject, lines: list[LineWaste]) -> Finding:
    """Points at the other lines that share the finding's cause."""
    related = (subject.related(line.frame, f"{percent(line.share)} of the step") for line in lines[: _MOST_LINES + 1])
    return replace(finding, related=tuple(each for each in related if each.span[:2] != finding.span[:2]))
