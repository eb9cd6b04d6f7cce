"""Runs the rules that need only a file's text."""

import ast
import os
from pathlib import Path

from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.merging import distinct
from tpulint.rules.from_source import finding_of, unfinished
from tpulint.session.analysis import is_silenced
from tpulint.session.settings import Settings
from tpulint.source.files import Sources
from tpulint.source.text import Unreadable
from tpulint.static.flow.entries import analyse
from tpulint.static.flow.faults import Fault
from tpulint.static.flow.walk import Project

_CODES = ("TPU201", "TPU202", "TPU203", "TPU204", "TPU601", "TPU602", "TPU603")


class SourceCheck:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._project = Project()

    def tree(self, path: Path) -> ast.Module:
        """Raises Unreadable. `findings` uses the same tree, if it is asked for this file next."""
        return self._project.index.open(os.path.abspath(path)).tree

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
