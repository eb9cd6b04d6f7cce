"""Lints what a script really jits, from its command line to a Report."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.base.units import percent
from tpulint.diagnostics.findings import Finding, TargetSummary
from tpulint.diagnostics.merging import cause_of, merged, once_each, ranked
from tpulint.diagnostics.report import FileRemark, Report
from tpulint.protocol.messages import Job
from tpulint.protocol.observations import Script
from tpulint.rules import all_rules
from tpulint.rules.base import Run
from tpulint.session.analysis import analyse, is_silenced
from tpulint.session.compiling import with_request
from tpulint.session.config import Config
from tpulint.session.observing import Observation, observe
from tpulint.session.settings import Settings
from tpulint.session.source_check import SourceCheck
from tpulint.source.files import Sources

_SET_UP = re.compile(r"init|create|setup|build", re.IGNORECASE)
_MINOR_SHARE = 0.03
_PER_CALL_COSTS = ("TPU1", "TPU3", "TPU402", "TPU403", "TPU404", "TPU406", "TPU702", "TPU703", "TPU705")
_RECOMPILES = ("TPU202", "TPU203", "TPU204")


@dataclass
class ScriptCheck:
    config: Config
    settings: Settings
    on_compile: Callable[[str], None] = lambda what: None
    _sources: Sources = field(default_factory=Sources)

    def run(self, script: Script) -> tuple[Report, Observation]:
        settings = self.settings
        path = script.command[0] if script.is_module else os.path.abspath(script.command[0])
        job = Job(path, str(settings.root), timeout=settings.timeout, script=script).on(settings.tpu)
        seen = observe(with_request(job, settings), settings, self.on_compile)
        targets, findings = self._targets(seen)
        run = Run(seen.tally, seen.compiles, settings.thresholds, self._sources)
        findings += settings.judged(
            each for rule in all_rules() for each in rule.check_run(run) if settings.enables(each.code)
        )
        if seen.failed:
            summary, explanations = analyse(seen.failed, settings, self._sources, alone=True)
            targets.append(summary)
            findings += explanations
        kept = once_each((cause_of(each), each) for each in findings if not is_silenced(each, self._sources))
        failure = seen.failed.failure if seen.failed else None
        report = Report(
            chip=settings.tpu.name,
            targets=tuple(targets),
            findings=ranked(merged(kept, self._from_source(job, seen))),
            remarks=tuple(self._remarks(seen)),
            incomplete=bool(failure and not failure.is_explained),
            sources=self._sources,
            paths=tuple(seen.tally.files),
        )
        return report, seen

    def _targets(self, seen: Observation) -> tuple[list[TargetSummary], list[Finding]]:
        results = []
        for trace, calls, compiles in seen.targets():
            summary, findings = analyse(trace, self.settings, self._sources, alone=False)
            results.append((replace(summary, calls=calls, compiles=compiles), findings))
        seconds = [(summary.seconds or 0) * (summary.calls or 0) for summary, _ in results]
        kept: list[Finding] = []
        for (summary, findings), own in zip(results, seconds):
            if summary.calls == 1 and len(results) > 1 and _SET_UP.search(summary.name):
                excuse = "cheap, since it runs once"
            elif own < _MINOR_SHARE * sum(seconds):
                excuse = f"cheap, since this call takes {percent(own / sum(seconds))} of the run"
            else:
                excuse = ""
            kept += _excused(findings, excuse) if excuse else findings
        return [summary for summary, _ in results], kept

    def _from_source(self, job: Job, seen: Observation) -> Iterator[Finding]:
        """The run's counts overrule the source's guess about a call that it saw repeat."""
        check = SourceCheck(self._sources)
        repeated = {
            (display_path(c.site.frames[0].path), c.site.frames[0].line) for c in seen.tally.calls if c.total > 1
        }
        for path in map(Path, dict.fromkeys([job.path, *seen.tally.files])):
            if path.suffix == ".py" and path.is_file():
                for finding in check.findings(path, self.config.settings_for(path)):
                    was_seen = any((span.path, span.line) in repeated for span in finding.spans)
                    if not (seen.finished and was_seen and finding.code in _RECOMPILES):
                        yield finding

    def _remarks(self, seen: Observation) -> Iterator[FileRemark]:
        tally, span = seen.tally, self._sources.span
        yield from (FileRemark("", "passed over", text) for text in seen.passed_over)
        if tally.ending and not seen.failed:
            yield FileRemark("", "stopped", tally.ending + (f" ({span(tally.stopped_at)})" if tally.stopped_at else ""))
        if tally.failed_tests:
            yield FileRemark("", "tests failed", "what follows a failure was not seen (-v shows the output)")
        for frame in tally.faked_reads:
            place = span(frame)
            yield FileRemark(place.path, "read zeros (--execute computes real values)", f"{place.path}:{place.line}")
        yield from (FileRemark("", "left unchanged on disk", display_path(path)) for path in tally.diverted)


def _excused(findings: list[Finding], excuse: str) -> Iterator[Finding]:
    """What a minor call wastes each time is one step less grave, and so its notes go."""
    for finding in findings:
        if finding.severity == "error" or not finding.code.startswith(_PER_CALL_COSTS):
            yield finding
        elif finding.severity == "warning":
            yield replace(finding, severity="note", message=f"{finding.message}; {excuse}")
