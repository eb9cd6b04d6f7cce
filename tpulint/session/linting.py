"""Runs the rules on one target: on its text, on its traces, and on what its script did."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from tpulint.base.dependencies import joined
from tpulint.base.errors import UsageError, own_fault
from tpulint.base.parallel import map_on_cores
from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Failure, Trace
from tpulint.rules import all_rules
from tpulint.rules.base import Run
from tpulint.session import cache
from tpulint.session.analysis import AnalysedCall, analyse
from tpulint.session.budgets import over_budget
from tpulint.session.config import Config
from tpulint.session.itemising import with_items
from tpulint.session.judging import Judge
from tpulint.session.observation import Observation
from tpulint.session.results import TargetResult
from tpulint.session.source_check import SourceCheck
from tpulint.session.target import Target
from tpulint.session.tracing import NOTHING_FOUND, Tracing
from tpulint.session.unused_suppressions import commented_files, suspects, witness
from tpulint.session.workers import TraceResult
from tpulint.source import disk
from tpulint.source.files import Sources

_RECOMPILES = ("TPU202", "TPU203", "TPU204")


def lint_each(tracings: list[Tracing], config: Config, linted: Collection[str]) -> list[TargetResult]:
    """`linted` has the real paths of all the files in this run. The list is emptied, to free each trace after use."""
    lint = functools.partial(_lint if len(tracings) == 1 else _lint_among_others, config=config, linted=linted)
    if not any(tracing.wait for tracing in tracings):
        return map_on_cores(functools.partial(lint, linted=()), tracings)
    return [lint(tracings.pop(0)) for _ in range(len(tracings))]


def _lint_among_others(tracing: Tracing, config: Config, linted: Collection[str]) -> TargetResult:
    """A fault that one file brings out does not cost the user the report on the rest."""
    try:
        return _lint(tracing, config, linted)
    except UsageError:
        raise
    except Exception as error:
        problem = f"{display_path(tracing.target.path)} was not checked, for {own_fault(error)}"
        return TargetResult(is_incomplete=True, problems=(problem,))


def _lint(tracing: Tracing, config: Config, linted: Collection[str]) -> TargetResult:
    """It shares nothing with another target's, so all that its result depends on is read, and noted, here."""
    target, result, sources = tracing.target, TargetResult(), Sources()
    with disk.noting(tracing.read):
        # While the worker is still busy.
        if target.is_file or (target.script and not tracing.wait and not target.script.is_module):
            _read(target, sources, result)
        if traced := tracing.result():
            _judge_calls(target, traced, sources, linted, result)
            result.guard = traced.guard
        if traced and (seen := traced.run):
            thresholds, path = target.settings.thresholds, str(target.path)
            run = Run(seen.tally, seen.compiles, thresholds, sources, path, seen.programs(), target.settings.tpu)
            found = ((rule, each) for rule in all_rules() if rule.check_run for each in rule.check_run(run))
            result.findings += Judge(target.settings, sources, "observed").findings(found)
            result.from_source += _read_after_run(target, seen, config, sources)
            result.imported, result.printed, result.interrupted = seen.tally.files, seen.printed, seen.interrupted
    result.remarks = tracing.remarks
    if (entry := target.cache_entry()) and (traced is None or traced.read):
        cache.store(entry, joined(tracing.read, (traced and traced.read) or {}), result)
    return result


def _read(target: Target, sources: Sources, result: TargetResult) -> None:
    check = SourceCheck(sources)
    if (unreadable := check.unreadable(target.path, target.settings)) is not None:
        result.findings += unreadable
        result.is_incomplete = bool(target.calls)
    else:
        result.from_source = check.findings(target.path, target.settings)
        result.suspects = suspects(target.path, target.settings, sources)


def _judge_calls(
    target: Target, traced: TraceResult, sources: Sources, linted: Collection[str], result: TargetResult
) -> None:
    path, is_empty = str(target.path), not traced.traces
    observed: list[AnalysedCall] = []
    if is_empty and target.named:
        traced = TraceResult(
            [Trace(target.path.name, path, "discovered", Frame(path, 1), None, Failure(NOTHING_FOUND))]
        )
    for call in analyse(target, traced, sources):
        summary = with_items(call, target, traced) if target.settings.itemise else call.summary
        result.targets += [summary] * (not is_empty)
        result.findings += [] if target.script else over_budget(target, [call])
        observed += [call] * bool(target.script)
        result.findings += call.findings()
        failure = call.trace.failure
        result.is_incomplete |= call.trace.origin != "discovered" and bool(failure and not failure.is_explained)
        for commented in sorted(commented_files(call)):
            if commented in linted:
                result.witnesses.setdefault(commented, []).append(witness(call, commented))
            else:
                result.unexamined.add(commented)
    result.findings += over_budget(target, observed)


def _note_settings_of(path: Path, script: Path) -> None:
    """The cache's key holds only the script's own settings, and a file that it imports may have others."""
    for folder in (folder for folder in path.parents if not script.is_relative_to(folder)):
        with contextlib.suppress(OSError):
            disk.read_bytes(folder / "pyproject.toml", 0)


def _read_after_run(target: Target, seen: Observation, config: Config, sources: Sources) -> Iterator[Finding]:
    """The run's counts overrule the source's guess about a call that it saw repeat."""
    check = SourceCheck(sources)
    repeated = {(display_path(c.site.frames[0].path), c.site.frames[0].line) for c in seen.tally.calls if c.total > 1}
    for path in dict.fromkeys([target.path, *map(Path, seen.tally.files)]):
        if path.suffix == ".py" and os.path.isfile(path):
            _note_settings_of(path, target.path)
            for finding in check.findings(path, config.settings_for(path)):
                was_seen = any((span.path, span.line) in repeated for span in finding.spans)
                if not (seen.finished and was_seen and finding.code in _RECOMPILES):
                    yield finding
