"""Runs the rules that need only a file's text."""

import ast
import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tpulint.engine.analysis import is_silenced
from tpulint.engine.settings import Settings
from tpulint.findings import SEVERITIES, Finding, Span
from tpulint.rules.from_source import finding_of, unfinished
from tpulint.source.files import Sources
from tpulint.source.flow.entries import analyse
from tpulint.source.flow.faults import Fault
from tpulint.source.flow.walk import Project
from tpulint.source.text import Unreadable

_CODES = ("TPU201", "TPU202", "TPU203", "TPU204", "TPU601", "TPU602", "TPU603")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Scanning the syntax trees in memory, over and over, would take as long as all the rest."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class SourceCheck:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._project = Project()

    @_collector_paused()
    def tree(self, path: Path) -> ast.Module:
        """Raises Unreadable. `findings` uses the same tree, if it is asked for this file next."""
        return self._project.index.open(os.path.abspath(path)).tree

    @_collector_paused()
    def findings(self, path: Path, settings: Settings) -> list[Finding]:
        """Some may lie in files that this one calls into. A file that cannot be parsed has none."""
        if not any(map(settings.enables, _CODES)):
            return []
        try:
            self.tree(path)
        except Unreadable:
            return []
        module = self._project.index.open(os.path.abspath(path))
        analysis = analyse(self._project, module)
        found = [finding_of(fault, self._sources) for fault in _causes(analysis.faults)]
        found = [finding for finding in found if settings.enables(finding.code)]
        # Whoever asks for these rules is told that they did not finish, whatever else is selected.
        found += [unfinished(module.path, *each, self._sources) for each in analysis.unfinished]
        return distinct(settings.judged(finding for finding in found if not is_silenced(finding, self._sources)))


def _causes(faults: list[Fault]) -> list[Fault]:
    """A varying shape passes through many eager ops. The jitted call it reaches, or the first op, stands for all."""
    told = {fault.origin for fault in faults if fault.kind == "varying_argument"}
    kept = []
    for fault in faults:
        if fault.kind == "varying_operand":
            if fault.origin in told:
                continue
            told.add(fault.origin)
        kept.append(fault)
    return kept


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest for each code and line, since many walks, from many files, can reach one fault."""
    kept: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)):
        kept.setdefault((finding.code, finding.path, finding.span.cell, finding.line), finding)
    return list(kept.values())


def merged(seen: Iterable[Finding], from_source: Iterable[Finding]) -> list[Finding]:
    """One finding for each fault. What a trace or a run saw wins, since it has the real shapes and counts."""
    kept = list(seen)
    return kept + [finding for finding in from_source if not any(_covers(other, finding) for other in kept)]


def _covers(seen: Finding, read: Finding) -> bool:
    if seen.code != read.code:
        return False
    # Two reads of one step's results share the related call, yet are two faults.
    pairs = [(seen.span, span) for span in read.spans] + [(span, read.span) for span in seen.spans]
    return any(_overlap(*pair) for pair in pairs)


def _overlap(a: Span, b: Span) -> bool:
    return (a.path, a.cell) == (b.path, b.cell) and a.line <= b.end_line and b.line <= a.end_line
