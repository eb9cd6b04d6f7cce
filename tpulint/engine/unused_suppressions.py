"""Finds the `# tpulint: ignore` comments that silence nothing, by running the rules with each alone and with none."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tpulint.engine.analysis import findings_of
from tpulint.engine.config import Config
from tpulint.engine.settings import Settings
from tpulint.engine.source_check import SourceCheck
from tpulint.graph import Frame
from tpulint.rules import RULES
from tpulint.rules.base import Subject
from tpulint.source.files import Sources
from tpulint.source.suppressions import Directive, read_directives
from tpulint.source.text import Unreadable

_ALSO_IN_A_RUN = ("TPU2", "TPU6")


class Unused(NamedTuple):
    place: Frame
    codes: tuple[str, ...]
    remainder: str
    """The directive without them, or nothing if it has no others."""


def unused_suppressions(
    files: Sequence[Path], subjects: Sequence[Subject], config: Config, sources: Sources
) -> Iterator[Unused]:
    for path in files:
        directives, settings = read_directives(sources.text(str(path)).text), config.settings_for(path)
        if not directives or not settings.enables("TPU003"):
            continue
        try:
            judge = _Judge(path, subjects, settings, sources)
        except Unreadable:
            continue
        for directive in directives:
            if unused := tuple(code for code in directive.codes if judge.is_unused(directive, code)):
                kept = ", ".join(code for code in directive.codes if code not in unused)
                remainder = kept and f"# tpulint: ignore{'-file' * (directive.lines is None)}[{kept}]"
                place = Frame(str(path), directive.line, directive.column, directive.line, directive.end_column)
                yield Unused(place, unused, remainder)


class _Judge:
    def __init__(self, path: Path, subjects: Sequence[Subject], settings: Settings, sources: Sources) -> None:
        self._path, self._settings, self._sources = str(path), settings, sources
        self._nodes = list(ast.walk(sources.text(self._path).parse()))
        lines = [(subject, self._lines_run(subject)) for subject in subjects]
        self._subjects = [subject for subject, run in lines if run or subject.trace.path == self._path]
        self._run = {line for _, run in lines for line in run}
        self._results: dict[object, object] = {}

    def _lines_run(self, subject: Subject) -> set[int]:
        chains = {op.frames for op, _ in subject.estimate.ops()} if subject.estimate else set()
        chains |= set(subject.estimate.program.made_at.values()) if subject.estimate else set()
        return {frame.line for frames in chains for frame in frames if frame.path == self._path}

    def is_unused(self, directive: Directive, code: str) -> bool:
        codes = [rule.code for rule in RULES if rule.code.startswith(code)]
        if not codes:
            return True
        if not all(map(self._settings.enables, codes)) or "TPU003" in directive.codes:
            return False
        if any(each.startswith(_ALSO_IN_A_RUN) for each in codes) and self._may_matter_in_a_run(directive):
            return False
        if not all(each.startswith(_ALSO_IN_A_RUN) for each in codes) and not self._was_traced(directive):
            return False
        return self._findings(code, directive._replace(codes=(code,))) == self._findings(code, None)

    def _may_matter_in_a_run(self, directive: Directive) -> bool:
        """`tpulint run` sees recompiles and stalls that no reading can, at any call or subscript."""
        lines = directive.lines
        acts = (node for node in self._nodes if isinstance(node, ast.Call | ast.Subscript | ast.If | ast.While))
        return lines is None or any(node.lineno in lines for node in acts)

    def _was_traced(self, directive: Directive) -> bool:
        """A comment in a function that no target reached may serve a model that is not in sight."""
        if not self._run or not all(subject.estimate for subject in self._subjects):
            return False
        spans = (range(n.lineno, (n.end_lineno or 0) + 1) for n in self._nodes if isinstance(n, ast.FunctionDef))
        around = [span for span in spans if directive.lines and directive.lines[0] in span]
        return not around or any(line in self._run for line in min(around, key=len))

    def _findings(self, code: str, directive: Directive | None) -> object:
        if (code, directive) not in self._results:
            sources = self._sources.with_only(self._path, directive)
            settings = replace(self._settings, select=(code or "TPU",), extend_select=())
            found = [findings_of(replace(subject, sources=sources), settings) for subject in self._subjects]
            self._results[code, directive] = found, SourceCheck(sources).findings(Path(self._path), settings)
        return self._results[code, directive]
