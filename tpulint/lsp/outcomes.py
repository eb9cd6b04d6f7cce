"""Lints one target from the saved files, and joins the outcomes of all into one list of findings."""

import functools
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpulint.base.dependencies import SETTINGS_SUFFIXES
from tpulint.base.errors import UsageError, own_fault
from tpulint.commands.lines import CallLines
from tpulint.cost.breakdown import Line
from tpulint.diagnostics.baseline import read_baseline, without_known
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.report import Report
from tpulint.ir.program import Program
from tpulint.ir.traversal import every_op
from tpulint.lsp.moving import Texts, moved_findings, saved_texts
from tpulint.lsp.planning import Wanted, unchecked
from tpulint.session.analysis import analyse
from tpulint.session.results import TargetResult
from tpulint.session.session import Session
from tpulint.session.settings import Settings
from tpulint.session.tracing import NOTHING_FOUND
from tpulint.session.watching import Inputs
from tpulint.session.workers import TraceResult
from tpulint.source.files import Sources

_GAPS = ("not applied", "not checked", "skipped tests", "passed over")
"""How the remarks begin that a reader must see, to know what the findings leave out."""


class Findings(NamedTuple):
    findings: Sequence[Finding]
    texts: Texts
    """The files, as they were when these were found."""


@dataclass
class Outcome:
    wanted: Wanted
    inputs: Inputs
    result: TargetResult
    traced: TraceResult | None = None
    lines: Mapping[str, set[Line]] = field(default_factory=dict)
    """For each call that traced, by name, those that made its ops. Their paths are real."""
    texts: Texts = field(default_factory=dict)

    @functools.cached_property
    def ran(self) -> set[str]:
        return {line.path for lines in self.lines.values() for line in lines}

    @functools.cached_property
    def calls(self) -> list[CallLines]:
        """Priced again on first use, so that the findings do not wait for it."""
        calls = analyse(self.wanted.target, self.traced, Sources()) if self.traced else ()
        return [CallLines(call.summary, call.subject.timeline) for call in calls if call.subject]


def lint_target(wanted: Wanted, session: Session, linted: Collection[str]) -> Outcome:
    target, inputs = wanted.target, Inputs(time.time_ns())
    try:
        (result,) = session.lint_anew([target], linted)
    except Exception as error:
        result = TargetResult(problems=(str(error) if isinstance(error, UsageError) else own_fault(error),))
        inputs.add_tree(target.settings.root, SETTINGS_SUFFIXES)
    inputs.add_results(session)
    traced = session.tracings[0].traced if session.tracings and not result.problems else None
    lines = {trace.name: _lines_of(trace.program) for trace in (traced.traces if traced else ()) if trace.program}
    ran = {line.path for each in lines.values() for line in each}
    shown = {span.path for finding in (*result.findings, *result.from_source) for span in finding.spans}
    texts = saved_texts([str(target.path), *ran, *shown])
    return Outcome(wanted, inputs, result, traced, lines, texts)


def _lines_of(program: Program) -> set[Line]:
    places = {frame[:2] for op in every_op(program.body) for frame in op.frames}
    real = functools.cache(os.path.realpath)
    return {Line(real(path), number) for path, number in places}


def joined(outcomes: Sequence[Outcome], *, is_settled: bool) -> Findings:
    """As `tpulint check` would report them. Until all are up to date, no comment can be called unused."""
    if not outcomes:
        return Findings((), {})
    texts, results = saved_texts(path for outcome in outcomes for path in outcome.texts), {}
    for outcome in outcomes:
        result = outcome.result
        results[outcome.wanted.target] = replace(
            result,
            findings=list(moved_findings(_in_context(outcome, outcomes), outcome.texts, texts.__getitem__)),
            from_source=list(moved_findings(result.from_source, outcome.texts, texts.__getitem__)),
            suspects=result.suspects if is_settled else [],
        )
    first = outcomes[0].wanted
    report = Session(first.config).report(results, first.target.settings)
    gaps = [gap for outcome in outcomes for gap in _gaps(outcome)]
    for wanted in {each.wanted.target.settings.baseline: each.wanted for each in outcomes}.values():
        try:
            report = beyond_baseline(report, wanted.target.settings)
        except UsageError as error:
            gaps.append(unchecked(wanted.target.path, str(error), "warning"))
    return Findings([*report.findings, *gaps], texts)


def beyond_baseline(report: Report, settings: Settings) -> Report:
    if not settings.baseline:
        return report
    accepted = read_baseline(settings.baseline)
    # As on the command line, what stopped a declared target stays in sight.
    entries = [entry for entry in accepted.entries if not (report.incomplete and entry.code.startswith("TPU0"))]
    return without_known(report, accepted._replace(entries=entries), settings.baseline.parent)


def _in_context(outcome: Outcome, outcomes: Sequence[Outcome]) -> Iterator[Finding]:
    """Opening a file of layers is no demand that it trace alone, least of all when another target runs it."""
    real = os.path.realpath(outcome.wanted.target.path)
    is_run = any(real in other.ran for other in outcomes if other is not outcome)
    is_discovered = all(each.origin == "discovered" for each in outcome.result.targets)
    redundant = _needless_guesses(outcome, outcomes)
    for finding in (each for each in outcome.result.findings if each.target not in redundant):
        is_empty = finding.cost.get("reason") == NOTHING_FOUND
        if finding.code != "TPU001" or not is_discovered or not (is_run or is_empty):
            yield finding
        elif not (is_run and is_empty):
            yield replace(finding, severity="note")


def _needless_guesses(outcome: Outcome, outcomes: Sequence[Outcome]) -> set[str]:
    """The calls with guessed sizes, all of whose lines another target runs at the real ones."""
    guesses = {call.name for call in outcome.result.targets if call.guessed and call.origin == "discovered"}
    declared = (each for each in outcomes if any(call.origin != "discovered" for call in each.result.targets))
    known = {line for each in declared if guesses for lines in each.lines.values() for line in lines}
    return {name for name in guesses if known and name in outcome.lines and outcome.lines[name] <= known}


def _gaps(outcome: Outcome) -> Iterator[Finding]:
    target, result = outcome.wanted.target, outcome.result
    path = target.path / "pyproject.toml" if target.path.is_dir() else target.path
    yield from (unchecked(path, f"not checked: {problem}", "error") for problem in result.problems)
    for each in result.findings if outcome.wanted.is_open else ():
        # A warning's related places get hints. Without one, the model's own file would look clean.
        is_marked = (os.path.realpath(span.path) for span in (each.spans if each.severity != "note" else [each.span]))
        if each.code == "TPU001" and os.path.realpath(path) not in is_marked:
            yield unchecked(path, f"{each.message} ({each.span})")
    for remark in dict.fromkeys(result.remarks) if outcome.wanted.is_open and target.settings.enables("TPU001") else ():
        # With a command, the user has said how the project is run.
        if remark.kind.startswith(_GAPS) and not (remark.kind == "not applied" and target.settings.commands):
            yield unchecked(path, f"{remark.kind}: {remark.text}")
