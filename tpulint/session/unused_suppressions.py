"""Finds the `# tpulint: ignore` comments that silence nothing, by running the rules with each alone and with none."""

import ast
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tpulint.diagnostics.findings import Finding
from tpulint.rules import rule_codes
from tpulint.session.analysis import AnalysedCall
from tpulint.session.config import Config
from tpulint.session.results import Suspect, Unused, Witness, unused_in
from tpulint.session.settings import Settings
from tpulint.session.source_check import SourceCheck
from tpulint.source.files import Sources
from tpulint.source.suppressions import Directive
from tpulint.source.text import Unreadable

_ALSO_IN_A_RUN = ("TPU2", "TPU6")


def unused_suppressions(
    files: Sequence[Path], calls: Sequence[AnalysedCall], config: Config, sources: Sources
) -> Iterator[Unused]:
    met = [(call, commented_files(call)) for call in calls]
    for path in files:
        settings, real = config.settings_for(path), os.path.realpath(path)
        witnesses = (witness(call, real) for call, paths in met if real in paths)
        if found := suspects(path, settings, sources):
            yield from unused_in(str(path), found, witnesses)


def _only(code: str, settings: Settings) -> Settings:
    return replace(settings, select=(code or "TPU",), extend_select=())


def suspects(path: Path, settings: Settings, sources: Sources) -> list[Suspect]:
    directives = sources.directives(str(path))
    if not directives or not settings.enables("TPU003"):
        return []
    try:
        nodes = list(ast.walk(sources.text(str(path)).parse()))
    except Unreadable:
        return []
    # `tpulint run` sees recompiles and stalls that no reading can, at any call or subscript.
    acts = {node.lineno for node in nodes if isinstance(node, ast.Call | ast.Subscript | ast.If | ast.While)}
    functions = [range(n.lineno, (n.end_lineno or 0) + 1) for n in nodes if isinstance(n, ast.FunctionDef)]

    @functools.cache
    def findings(code: str, directive: Directive | None) -> list[Finding]:
        return SourceCheck(sources.with_only(str(path), directive)).findings(path, _only(code, settings))

    def suspect(directive: Directive, code: str) -> Suspect | None:
        codes, lines = [each for each in rule_codes() if each.startswith(code)], directive.lines
        if not codes:
            return Suspect(directive, code)
        in_a_run = [each.startswith(_ALSO_IN_A_RUN) for each in codes]
        if not all(map(settings.enables, codes)) or "TPU003" in directive.codes:
            return None
        if any(in_a_run) and (lines is None or not acts.isdisjoint(lines)):
            return None
        if findings(code, directive._replace(codes=(code,))) != findings(code, None):
            return None
        around = (span for span in functions if lines and lines[0] in span)
        return Suspect(directive, code, not all(in_a_run), min(around, key=len, default=None))

    return [found for directive in directives for code in directive.codes if (found := suspect(directive, code))]


def _lines_run(call: AnalysedCall) -> dict[str, set[int]]:
    subject = call.subject
    chains = {*(op.frames for op, _ in subject.timeline.ops()), *subject.program.made_at.values()} if subject else ()
    lines: dict[str, set[int]] = {}
    for frame in {frame for frames in chains for frame in frames}:
        lines.setdefault(frame.path, set()).add(frame.line)
    return lines


def commented_files(call: AnalysedCall) -> set[str]:
    """The real paths of those whose comments may bear on a call, once its rules have run."""
    paths = {call.trace.path, *_lines_run(call), *call.sources.consulted}
    return {os.path.realpath(path) for path in paths if call.sources.directives(path)}


def witness(call: AnalysedCall, real_path: str) -> Witness:
    @functools.cache
    def findings(code: str, directive: Directive | None) -> list[Finding]:
        return call.findings(_only(code, call.settings), call.sources.with_only(real_path, directive))

    pairs = ((directive, code) for directive in call.sources.directives(real_path) for code in directive.codes)
    used = ((d, code) for d, code in pairs if findings(code, d._replace(codes=(code,))) != findings(code, None))
    run = (line for path, lines in _lines_run(call).items() if os.path.realpath(path) == real_path for line in lines)
    return Witness(frozenset(run), call.subject is not None, frozenset(used))
