"""Among one call's findings, makes one of those from different rules that have the same cause."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from tpulint.diagnostics.findings import SEVERITIES, Finding, Related
from tpulint.diagnostics.impact import Refusal, Saves, TimeSpent
from tpulint.diagnostics.problem import Problem

_SAME_WORK = 0.9
"""The share of one problem's kernel time that another must account for, to be its cause."""


@dataclass
class _Cause:
    finding: Finding
    problems: list[Problem]
    """The finding's own, and then those that it stands for."""


def one_per_cause(
    graded: Iterable[tuple[Problem, Finding]], step_seconds: float, tuned: Container[str]
) -> list[Finding]:
    """The gravest speaks for the others, and among equals the one with the best remedy.

    The findings of `tuned` rules always stand, since the user has said by a threshold when they want them.
    """
    causes: list[_Cause] = []
    for problem, finding in sorted(graded, key=_precedence):
        others = [cause for cause in causes if cause.finding.code != finding.code and finding.code not in tuned]
        same = next((cause for cause in others if any(_explains(each, problem) for each in cause.problems)), None)
        remedies = _remedies_within(problem, others)
        if not same and _is_cured(problem, sum(saved for saved, _ in remedies), step_seconds):
            _, same = max(remedies, key=lambda remedy: remedy[0])
        if same:
            same.finding, same.problems = _absorbing(same.finding, finding), [*same.problems, problem]
        else:
            causes.append(_Cause(_beside(finding, [cause.finding for _, cause in remedies]), [problem]))
    return [cause.finding for cause in causes]


def _precedence(graded: tuple[Problem, Finding]) -> tuple[object, ...]:
    problem, finding = graded
    is_priced = isinstance(problem.impact, Saves)
    # Where no remedy is priced, the narrower problem names the cause better.
    size = -finding.seconds if is_priced else sum(problem.kernels.values())
    return -SEVERITIES.index(finding.severity), not isinstance(problem.impact, Refusal), not is_priced, size


def _shared_seconds(one: Problem, other: Problem) -> float:
    return sum(seconds for kernel, seconds in one.kernels.items() if kernel in other.kernels)


def _explains(lead: Problem, other: Problem) -> bool:
    if isinstance(lead.impact, Refusal):
        return isinstance(other.impact, Saves) and 0 < lead.impact.excess_bytes <= other.impact.peak_bytes
    shared = _shared_seconds(lead, other)
    # A priced remedy is worth its own finding, even inside a wider problem.
    wholes = (other, lead) if isinstance(other.impact, Saves) else (other,)
    return shared > 0 and all(shared >= _SAME_WORK * sum(each.kernels.values()) for each in wholes)


def _remedies_within(problem: Problem, causes: list[_Cause]) -> list[tuple[float, _Cause]]:
    """For time that has no priced remedy of its own, what each warning's remedy would take off it."""
    if not isinstance(problem.impact, TimeSpent):
        return []
    savings = (
        (min(each.impact.seconds, _shared_seconds(each, problem)), cause)
        for cause in causes
        for each in cause.problems
        if isinstance(each.impact, Saves) and cause.finding.severity != "note"
    )
    return [(saved, cause) for saved, cause in savings if saved]


def _is_cured(problem: Problem, saved: float, step_seconds: float) -> bool:
    spent = problem.impact
    return (
        isinstance(spent, TimeSpent)
        and saved > 0
        and spent.seconds - saved <= spent.usual_share * (step_seconds - saved)
    )


def _absorbing(lead: Finding, other: Finding) -> Finding:
    """The other's remedy is kept if only that is priced, since it may be the easier way out."""
    merged, is_offered = (*lead.merged, other), other.saving is not None and lead.saving is None
    remedies = [lead.help, *[other.help] * is_offered]
    return replace(
        lead,
        help="; or ".join(remedies if other.severity == "note" else reversed(remedies)),
        related=(*[Related(other.span, f"{other.message} ({other.code})")] * is_offered, *lead.related),
        cost={**lead.cost, "same_cause": list(dict.fromkeys(each.code for each in merged if each.code != lead.code))},
        merged=merged,
    )


def _beside(finding: Finding, explained: list[Finding]) -> Finding:
    """What is left once those are mended lies at the finding's other places, so it moves to the first of them."""
    taken = {each.span.without_column for each in explained}
    free = next((each for each in finding.related if each.span.without_column not in taken), None)
    if not free or finding.span.without_column not in taken:
        return finding
    related = (Related(finding.span, finding.label), *(each for each in finding.related if each is not free))
    return replace(finding, span=free.span, label=free.message, related=related, merged=(finding,))
