"""Runs the rules that need only a file's text."""

import os
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.merging import distinct
from tpulint.rules import all_rules
from tpulint.rules.base import SourceFile
from tpulint.rules.coverage import unreadable_file
from tpulint.rules.source_faults import frame_at
from tpulint.session.judging import Judge
from tpulint.session.settings import Settings
from tpulint.source.files import Sources
from tpulint.source.resolver import Resolver
from tpulint.source.span import Span
from tpulint.source.text import Unreadable
from tpulint.static.flow.entries import analyse
from tpulint.static.flow.faults import Fault, Place
from tpulint.static.flow.walk import Exhausted


class SourceCheck:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def unreadable(self, path: Path, settings: Settings) -> list[Finding] | None:
        """None for a file that can be read."""
        try:
            self._sources.read(Path(os.path.abspath(path))).parse()
        except Unreadable as error:
            problem = unreadable_file.unreadable(str(path), error, self._sources)
            return Judge(settings, self._sources, "source").findings([(unreadable_file.RULE, problem)])
        return None

    def findings(self, path: Path, settings: Settings) -> list[Finding]:
        """Some may lie in files that this one calls into. A file that cannot be parsed has none."""
        checks = {rule: rule.check_source for rule in all_rules() if rule.check_source and settings.enables(rule.code)}
        skipped = self._sources.text(os.path.abspath(path)).skipped
        found = [(unreadable_file.RULE, unreadable_file.skipped_cell(str(path), s, self._sources)) for s in skipped]
        if not checks:
            return Judge(settings, self._sources, "source").findings(found)
        resolver = Resolver(os.path.abspath(path), settings.root, self._sources.text)
        module = resolver.main
        analysis = analyse(resolver, module)
        file = SourceFile(module.path, module.tree, _causes(analysis.faults))
        found += [(rule, problem) for rule, check in checks.items() for problem in check(file)]
        for start, error in analysis.unfinished:
            place = frame_at(Place(module.path, start)) if start else Span(display_path(path))
            is_deep = isinstance(error, Exhausted)
            problem = unreadable_file.too_deep(place) if is_deep else unreadable_file.crashed(place, error)
            found.append((unreadable_file.RULE, problem))
        return distinct(Judge(settings, self._sources, "source").findings(found))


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
