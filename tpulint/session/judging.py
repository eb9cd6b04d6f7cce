"""Turns the rules' problems into findings: graded, placed, and as the user's settings and comments want them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tpulint.base.paths import display_path
from tpulint.diagnostics.causes import one_per_cause
from tpulint.diagnostics.findings import Basis, Finding, Related, Severity
from tpulint.diagnostics.grade import CallFacts, Grade, grade
from tpulint.diagnostics.problem import Problem
from tpulint.diagnostics.thresholds import KEYS
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.rules.base import Rule
from tpulint.session.settings import Settings
from tpulint.source.files import Sources
from tpulint.source.span import Span


@dataclass
class Judge:
    settings: Settings
    sources: Sources
    basis: Basis
    trace: Trace | None = None
    """The call that the problems belong to, if they belong to one."""
    call: CallFacts = field(default_factory=CallFacts)
    heeds_comments: bool = True

    def findings(self, problems: Iterable[tuple[Rule, Problem]]) -> list[Finding]:
        graded, tuned = [], set[str]()
        for rule, problem in problems:
            if finding := self._finding(rule, problem):
                graded.append((problem, finding))
                tuned.update(rule.code for key in rule.thresholds if KEYS[key].name in self.settings.thresholds.chosen)
        return one_per_cause(graded, self.call.seconds, tuned) if self.trace else [finding for _, finding in graded]

    def _finding(self, rule: Rule, problem: Problem) -> Finding | None:
        settings, code = self.settings, rule.code
        if not settings.enables(code) or not (graded := grade(problem, self.call, settings.thresholds)):
            return None
        span = self._span(problem.place)
        is_silenced = self.heeds_comments and self.sources.silences(code, span.path, span.line, span.cell)
        if is_silenced or settings.ignores_in(span.path, code):
            return None
        by_thresholds = grade(problem, self.call, settings.thresholds.all_chosen())
        return Finding(
            code,
            rule.name,
            self._severity(rule, graded),
            problem.message + graded.reason,
            problem.remedy,
            span,
            target=self.trace.name if self.trace else problem.target,
            occurrences=problem.occurrences,
            basis=problem.basis or self.basis,
            cost=problem.cost,
            related=tuple(Related(self._span(place), text) for place, text in problem.related),
            label=problem.label,
            detail=problem.detail,
            seconds=graded.seconds,
            saving=graded.saving,
            cause=(
                code,
                problem.cause or (span, problem.cost.get("reason") or problem.cost.get("size")),
                self._case(problem, span),
            ),
            severity_by_thresholds=self._severity(rule, by_thresholds) if by_thresholds else None,
        )

    def _span(self, place: Frame | Span | None) -> Span:
        place = place or (self.trace.anchor if self.trace else None)
        assert place, "only a problem of one call may leave out its place"
        return place if isinstance(place, Span) else self.sources.span(place)

    def _severity(self, rule: Rule, graded: Grade) -> Severity:
        """A note is a cheap case of its rule, which the user's choice of a severity is not meant for."""
        chosen = self.settings.severity_for(rule.code)
        return chosen if chosen and (graded.severity != "note" or rule.is_advice) else graded.severity

    def _case(self, problem: Problem, span: Span) -> str:
        """Targets that a file lists in code are often one function at several sizes, each a case of its own."""
        trace = self.trace
        is_listed = trace and trace.origin == "declared" and not trace.call and span.path == display_path(trace.path)
        return problem.label if is_listed else ""
