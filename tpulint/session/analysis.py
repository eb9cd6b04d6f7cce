"""Prices the calls that a target yielded, and runs the rules on each."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tpulint.compiler.compilation import read_outcome
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import CallRole, Finding, TargetSummary
from tpulint.diagnostics.grade import CallFacts
from tpulint.diagnostics.roles import role_of
from tpulint.protocol.messages import Trace
from tpulint.rules import all_rules
from tpulint.rules.base import Subject, Untraced
from tpulint.session.judging import Judge
from tpulint.session.settings import Settings
from tpulint.session.summary import summary_of
from tpulint.session.target import Target
from tpulint.session.workers import TraceResult
from tpulint.source.files import Sources
from tpulint.static.origins.values import Launch


@dataclass
class AnalysedCall:
    trace: Trace
    settings: Settings
    sources: Sources
    alone: bool
    """Its failure, if it has one, leaves the user with less than they asked for."""
    launch: Launch | None = None
    role: CallRole | None = None
    calls: int | None = None
    compiles: int | None = None
    run_share: float = 1.0
    run_peak_bytes: int = 0
    declared_as: str | None = None

    @cached_property
    def subject(self) -> Subject | None:
        """None if it did not trace."""
        trace, settings = self.trace, self.settings
        if not trace.program:
            return None
        timeline, rival = Timeline(trace.program, settings.tpu), trace.rival and Timeline(trace.rival, settings.tpu)
        compiled = read_outcome(trace.compiled, timeline) if trace.compiled else None
        return Subject(trace, timeline, settings.thresholds, self.sources, settings.root, rival, compiled, self.launch)

    @cached_property
    def summary(self) -> TargetSummary:
        summary = summary_of(self.trace, self.settings.tpu, self.subject, dict(self.settings.prices))
        return replace(summary, role=self.role, calls=self.calls, compiles=self.compiles, declared_as=self.declared_as)

    def findings(self, settings: Settings | None = None, sources: Sources | None = None) -> list[Finding]:
        """Other settings may select other rules, and other sources may have other comments."""
        settings, sources = settings or self.settings, sources or self.sources
        rules, subject = [rule for rule in all_rules() if settings.enables(rule.code)], self.subject
        if subject:
            if sources is not self.sources:
                # Unlike `replace`, a copy keeps the origins, which are slow to find.
                vars(subject := copy.copy(subject))["sources"] = sources
            found = [(rule, each) for rule in rules if rule.check for each in rule.check(subject)]
        else:
            assert self.trace.failure
            call = Untraced(self.trace, self.trace.failure, self.alone)
            found = [(rule, each) for rule in rules if rule.check_untraced for each in rule.check_untraced(call)]
        return Judge(settings, sources, "estimate", self.trace, self._facts).findings(found)

    @cached_property
    def _facts(self) -> CallFacts:
        facts = CallFacts(is_guessed=bool(self.trace.guessed), is_declared=self.trace.origin == "declared")
        if not (subject := self.subject):
            return facts
        timeline, compiled = subject.timeline, subject.compiled
        return facts._replace(
            seconds=compiled.copies.seconds if compiled and compiled.executable else timeline.seconds,
            peak_bytes=self.summary.peak_bytes or 0,
            hbm_bytes=subject.chip.usable_hbm_bytes,
            hbm_rate=subject.chip.hbm_rate,
            unpriced=timeline.unpriced,
            unpriced_seconds=timeline.unpriced_seconds,
            role=self.role or "inference",
            run_share=self.run_share,
            run_peak_bytes=self.run_peak_bytes,
        )


def analyse(target: Target, traced: TraceResult, sources: Sources) -> Iterator[AnalysedCall]:
    is_any_seen = any(trace.program or (trace.failure and trace.failure.is_explained) for trace in traced.traces)
    alone = target.named and (bool(traced.run) or not is_any_seen)
    tally = traced.run.tally if traced.run else None
    launch = Launch(target.script.command, (*tally.files, *tally.configs)) if target.script and tally else None
    calls = (AnalysedCall(trace, target.settings, sources, alone, launch) for trace in traced.traces)
    if traced.run:
        for call in _in_a_run(list(calls), {trace.name: counts for trace, *counts in traced.run.targets()}):
            yield _named(call, target.name) if target.name else call
        return
    for call in calls:
        call.role = role_of(call.trace.program, None) if call.trace.program else None
        yield call


def _named(call: AnalysedCall, command: str) -> AnalysedCall:
    """Two commands may run one function under different configs."""
    call.trace, call.declared_as = replace(call.trace, name=f"{call.trace.name} [{command}]"), command
    vars(call).pop("summary", None)
    if call.subject:
        call.subject = replace(call.subject, trace=call.trace)
    return call


def _in_a_run(calls: list[AnalysedCall], counts: dict[str, list[int]]) -> list[AnalysedCall]:
    """A call's share is of the time after set-up, since the run was cut short and real training is not."""
    traced = [(call, call.subject) for call in calls if call.subject]
    trains = any(role_of(subject.program, None) == "training" for _, subject in traced)
    for call, subject in traced:
        call.calls, call.compiles = counts[call.trace.name]
        call.role = role_of(subject.program, call.calls, beside_training=trains)
    seconds = [subject.timeline.seconds * (call.calls or 0) * (call.role != "init") for call, subject in traced]
    peak = max((call.summary.peak_bytes or 0 for call, _ in traced if call.role != "init"), default=0)
    for (call, _), own in zip(traced, seconds):
        call.run_peak_bytes = peak
        call.run_share = own / sum(seconds) if sum(seconds) else 1.0
    return calls
