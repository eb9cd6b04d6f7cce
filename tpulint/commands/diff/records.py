"""What is known of the base, and the result of a comparison, independent of any output format."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tpulint.commands.diff.repository import Base
from tpulint.diagnostics.findings import Severity, TargetSummary
from tpulint.diagnostics.itemised import Line
from tpulint.diagnostics.report import Report
from tpulint.session.settings import Acceptance
from tpulint.source.span import Span

CODE, NAME = "TPU007", "regression"
Status = Literal["same", "changed", "added", "removed", "failed"]


class Known(NamedTuple):
    """A finding at the base."""

    code: str
    target: str | None
    severity: Severity
    line: Line
    subject: str
    cost: float
    seconds: float


class BaseSide(NamedTuple):
    """Its paths are those of the working tree, and its lines those of the base."""

    targets: tuple[TargetSummary, ...]
    findings: tuple[Known, ...]
    accepted: tuple[Acceptance, ...]
    settings_files: frozenset[str]
    paths: Mapping[str, str]
    """For each that the user named and the base has, its path there."""


class Edit(NamedTuple):
    """A changed line of code or config."""

    line: Line
    """In the working tree. For one that was deleted, the line that follows."""
    text: str
    was: str
    is_cosmetic: bool = False
    """It was only moved, reformatted or renamed in."""


class Behind(NamedTuple):
    span: Span
    text: str
    was: str


class Cause(NamedTuple):
    span: Span
    code: str
    seconds: float
    peak_bytes: int
    behind: Behind | None
    is_removed: bool = False
    """The line is gone, and `span` is where it stood."""


@dataclass(frozen=True)
class Change:
    """What became of one target."""

    status: Status
    before: TargetSummary | None
    after: TargetSummary | None
    slowdown: float | None = None
    """For each example, as a share. Negative if it got faster."""
    growth: float = 1.0
    """Of its batch."""
    causes: tuple[Cause, ...] = ()
    behind: Behind | None = None
    """The edit behind most of the change."""
    verdict: str = ""
    """A few words, for a regression or for what would have been one."""

    @property
    def latest(self) -> TargetSummary:
        target = self.after or self.before
        assert target
        return target


@dataclass(frozen=True)
class Comparison:
    base: Base
    changes: tuple[Change, ...]
    report: Report
    """The working tree's, with only the regressions and the findings that are new or worse."""

    @property
    def has_moved(self) -> bool:
        stays_broken = [
            change for change in self.changes if change.status == "failed" and change.before and not change.verdict
        ]
        unmoved = len(stays_broken) + sum(change.status == "same" for change in self.changes)
        return bool(self.report.findings or self.report.incomplete) or unmoved < len(self.changes)
