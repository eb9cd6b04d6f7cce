"""Tells the findings that a change brings or worsens from those that it only moves or renames."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.records import Change, Known
from tpulint.diagnostics.baseline import TOLERANCE, cost_of
from tpulint.diagnostics.findings import SEVERITIES, Finding, Severity
from tpulint.diagnostics.identity import subject_of
from tpulint.diagnostics.itemised import Line
from tpulint.source.files import Sources
from tpulint.source.span import Span

_OUT_OF_MEMORY, _COMPILES = "TPU501", "TPU2"


def each_alone(findings: Iterable[Finding]) -> Iterator[Finding]:
    """With those that were merged into them, since another may lead the same group on the other side."""
    for finding in findings:
        yield finding
        yield from each_alone(finding.merged)


def as_known(finding: Finding, sources: Sources) -> Known:
    line = _line_of(finding.span, sources)
    return Known(
        finding.code, finding.target, finding.severity, line, subject_of(finding), cost_of(finding), finding.seconds
    )


def _line_of(span: Span, sources: Sources) -> Line:
    return os.path.realpath(span.path), sources.text(span.path).joined_line(
        span.cell, span.line
    ) if span.cell else span.line


class NewFindings:
    def __init__(
        self, known: Sequence[Known], changes: Sequence[Change], sources: Sources, edits: Callable[[], Edits]
    ) -> None:
        self._known, self._sources, self._edits = known, sources, edits
        self._changes = {change.after.name: change for change in changes if change.after}

    def among(self, findings: Sequence[Finding], least: Severity) -> Iterator[Finding]:
        """One for each fault, as the target in which it is new has it."""
        floor, every = SEVERITIES.index(least), list(each_alone(findings))
        if all(SEVERITIES.index(each.severity) < floor for each in every):
            return
        now = [as_known(each, self._sources) for each in every]
        counterparts = dict(zip(map(id, every), self._counterparts(now)))
        for lead in findings:
            faces = (
                each
                for each in each_alone([lead])
                if each.code == lead.code and SEVERITIES.index(each.severity) >= floor
            )
            judged = (self._judged(each, counterparts[id(each)]) for each in faces)
            if found := next(filter(None, judged), None):
                yield found

    def _counterparts(self, now: list[Known]) -> list[Known | None]:
        """The surest matches are made first, and each known finding stands for one."""
        found: dict[int, Known] = {}
        free = dict(enumerate(self._known))

        def is_in_place(old: Known, new: Known) -> bool:
            return self._edits().line_now(old.line) == new.line

        def was_rewritten(old: Known, new: Known) -> bool:
            line = self._edits().line_now(old.line)
            return not line or any(edit.line in (line, new.line) for edit in self._edits().all)

        tests: list[Callable[[Known, Known], bool]] = [
            lambda old, new: old[2:] == new[2:],
            lambda old, new: old.subject == new.subject and is_in_place(old, new),
            is_in_place,
            lambda old, new: old.subject == new.subject and bool(new.subject or new.target),
            was_rewritten,
        ]
        for test in tests:
            for number, new in enumerate(now):
                rivals = () if number in found else (n for n, old in free.items() if self._is_of_a_kind(old, new))
                if (match := next((n for n in rivals if test(free[n], new)), None)) is not None:
                    found[number] = free.pop(match)
        return [found.get(number) or self._shared(new, now) for number, new in enumerate(now)]

    def _is_of_a_kind(self, old: Known, new: Known) -> bool:
        change = self._changes.get(new.target or "")
        before = change.before.name if change and change.before else None
        return old.code == new.code and (not before or not old.target or old.target == before)

    def _shared(self, new: Known, now: list[Known]) -> Known | None:
        """A refactor may split one finding over two lines, and a new model may use a layer with a known fault."""
        if not (change := self._changes.get(new.target or "")):
            return None
        same = [old for old in self._known if self._is_of_a_kind(old, new)]
        if change.status == "added":
            same = [old for old in same if old.subject == new.subject and self._edits().line_now(old.line) == new.line]
        elif change.status != "same":
            same = [old for old in same if old.subject == new.subject]
            parts = sum(each.seconds for each in now if each[:2] == new[:2] and each.subject == new.subject)
            same *= 0 < parts <= TOLERANCE * max(1, change.growth) * sum(old.seconds for old in same)
        return max(same, key=lambda old: old.cost, default=None)

    def _judged(self, finding: Finding, old: Known | None) -> Finding | None:
        change = self._changes.get(finding.target or "")
        if not old:
            is_blind = change and change.before and change.before.status == "failed"
            return None if is_blind and not self._is_on_an_edit(finding) else finding
        if change and change.status == "added":
            return None
        most = TOLERANCE * max(1, change.growth if change else 1)
        is_costlier = cost_of(finding) > most * old.cost
        rise = SEVERITIES.index(finding.severity) - SEVERITIES.index(old.severity)
        # A cost can cross its threshold only because the batch grew, or the rest of the step got faster.
        is_no_worse = 0 < finding.seconds <= most * old.seconds and not is_costlier and finding.code != _OUT_OF_MEMORY
        if rise > 0 and (finding.severity == "error" or not is_no_worse):
            return replace(finding, message=f"{finding.message}; it was a {old.severity} at the base")
        if rise or not is_costlier:
            return None
        # The step's own verdict already covers what a known fault costs in time or memory.
        is_in_the_step = finding.seconds and finding.basis in ("estimate", "compiler") and finding.severity != "error"
        is_priced = is_in_the_step and not finding.code.startswith(_COMPILES)
        is_priced = is_priced and ("size" not in finding.cost or subject_of(finding) == old.subject)
        severity = "note" if is_priced else finding.severity
        return replace(finding, severity=severity, message=f"{finding.message}; worse than at the base")

    def _is_on_an_edit(self, finding: Finding) -> bool:
        """For a target that the base cannot trace, only this says that the finding is the change's."""
        lines = {_line_of(span, self._sources) for span in finding.spans}
        return any(edit.line in lines and edit.text and not edit.is_cosmetic for edit in self._edits().all)
