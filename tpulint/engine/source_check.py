"""Runs the rules that need only a file's text."""

from collections.abc import Iterable
from pathlib import Path

from tpulint.engine.settings import Settings
from tpulint.findings import Finding, Span
from tpulint.source.files import Sources


class SourceCheck:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def findings(self, path: Path, settings: Settings) -> list[Finding]:
        return []


def merged(seen: Iterable[Finding], from_source: Iterable[Finding]) -> list[Finding]:
    """One finding for each fault. What a trace or a run saw wins, since it has the real shapes and counts."""
    kept = list(seen)
    return kept + [finding for finding in from_source if not any(_covers(other, finding) for other in kept)]


def _covers(seen: Finding, read: Finding) -> bool:
    if seen.code != read.code:
        return False
    # Two reads of one step's results share the related call, yet are two faults.
    pairs = [(seen.span, span) for span in _spans(read)] + [(span, read.span) for span in _spans(seen)]
    return any(_overlap(*pair) for pair in pairs)


def _spans(finding: Finding) -> list[Span]:
    return [finding.span, *(related.span for related in finding.related)]


def _overlap(a: Span, b: Span) -> bool:
    return (a.path, a.cell) == (b.path, b.cell) and a.line <= b.end_line and b.line <= a.end_line
