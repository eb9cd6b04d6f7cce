"""The result of `tpulint profile`, and one module for each way to show it."""

from dataclasses import dataclass
from typing import NamedTuple

from tpulint.compiler.compilation import Compilation
from tpulint.cost.breakdown import Breakdown, Line
from tpulint.cost.chips import Chip
from tpulint.cost.estimate import Estimate
from tpulint.cost.verdict import Verdict
from tpulint.findings import Span, TargetSummary
from tpulint.graph import Frame
from tpulint.report import FileRemark, compiler_tally
from tpulint.report.text import line_text
from tpulint.source.files import Sources


class Step(NamedTuple):
    """One target, priced for one chip."""

    summary: TargetSummary
    estimate: Estimate
    breakdown: Breakdown
    verdict: Verdict
    compiled: Compilation | None = None

    @property
    def chip(self) -> Chip:
        return self.estimate.chip

    @property
    def label(self) -> str:
        return chip_label(self.summary)


class Untraced(NamedTuple):
    summary: TargetSummary
    span: Span
    advice: str


def chip_label(summary: TargetSummary) -> str:
    """A chip file goes by its own name, so that it can stand beside the chip that it is based on."""
    return summary.chip_file or summary.slice or summary.chip


@dataclass(frozen=True)
class Target:
    outcomes: tuple[Step | Untraced, ...]
    """One for each chip."""

    @property
    def steps(self) -> list[Step]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, Step)]

    @property
    def failures(self) -> list[Untraced]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, Untraced)]

    @property
    def title(self) -> str:
        summary = self.outcomes[0].summary
        return summary.name if summary.origin == "declared" or not self.steps else summary.call or summary.name

    @property
    def path(self) -> str:
        return self.outcomes[0].summary.path


@dataclass(frozen=True)
class Profile:
    chips: tuple[Chip, ...]
    targets: tuple[Target, ...]
    problems: tuple[str, ...]
    """Paths that could not be profiled."""
    remarks: tuple[FileRemark, ...]
    sources: Sources

    @property
    def incomplete(self) -> bool:
        uncompiled = any(step.compiled and step.compiled.failure for target in self.targets for step in target.steps)
        return bool(self.problems) or uncompiled or any(target.failures for target in self.targets)

    def span(self, line: Line) -> Span:
        return self.sources.span(Frame(line.path, line.number))

    def code(self, line: Line | None) -> str:
        return self.sources.text(line.path).line(line.number).strip() if line else ""

    def place(self, line: Line | None) -> str:
        return line_text(self.span(line)) if line else "(no source line)"

    def closing_line(self) -> str:
        traced = sum(not target.failures for target in self.targets)
        looked = f"Profiled {traced} of {len(self.targets)} models."
        if not any(target.steps for target in self.targets):
            return looked
        if compiled := compiler_tally(step.summary for target in self.targets for step in target.steps):
            return f"{looked} {compiled} Figures are for one device and one call; nothing ran on a TPU."
        return f"{looked} Every figure is an estimate for one device and one call; nothing ran on a TPU."
