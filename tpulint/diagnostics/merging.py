"""Makes one ranked list of the findings from many targets and files, with one finding for each fault."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tpulint.diagnostics.findings import SEVERITIES, Finding, Related
from tpulint.source.span import Span


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The gravest first, and within a severity the costliest."""

    def rank(finding: Finding) -> tuple[object, ...]:
        # Paddings that save no time still rank among themselves.
        span, padding = finding.span, finding.cost.get("wasted_flops", 0)
        place = span.path, span.cell or 0, span.line, span.column
        return -SEVERITIES.index(finding.severity), -finding.seconds, -padding, place, finding.code, finding.message

    return tuple(sorted(findings, key=rank))


def across_targets(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Of those with one cause, such as a layer that several models share, the one that costs most."""
    groups: dict[object, list[Finding]] = {}
    ordered = ranked(findings)
    # What one target's finding stands for, it stands for in the others too.
    leads = {each.cause: lead.cause for lead in reversed(ordered) for each in (lead, *lead.merged)}
    for finding in ordered:
        groups.setdefault(leads[finding.cause], []).append(finding)
    kept = []
    for group in groups.values():
        first, *others = group
        names = [name for name in dict.fromkeys(other.target for other in others) if name != first.target]
        cost = {**first.cost, "other_targets": names} if names else first.cost
        also = (
            Related(other.span, "here too") for other in others if other.basis == "source" and other.span != first.span
        )
        kept.append(replace(first, cost=cost, related=(*first.related, *also), merged=(*first.merged, *others)))
    return ranked(kept)


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest for each code and line, since many walks, from many files, can reach one fault."""
    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)):
        kept.setdefault((finding.code, finding.path, finding.span.cell, finding.line), finding)
    return list(kept.values())


def with_source_findings(seen: Iterable[Finding], from_source: Iterable[Finding]) -> list[Finding]:
    """One finding for each fault. What a trace or a run saw wins, since it has the real shapes and counts."""
    kept = list(seen)
    by_code = defaultdict(list)
    for finding in kept:
        by_code[finding.code].append(finding)
    return kept + [read for read in from_source if not any(_covers(other, read) for other in by_code[read.code])]


def _covers(seen: Finding, read: Finding) -> bool:
    # Two reads of one step's results share the related call, yet are two faults.
    pairs = [(seen.span, span) for span in read.spans] + [(span, read.span) for span in seen.spans]
    return any(_overlap(*pair) for pair in pairs)


def _overlap(a: Span, b: Span) -> bool:
    return (a.path, a.cell) == (b.path, b.cell) and a.line <= b.end_line and b.line <= a.end_line
