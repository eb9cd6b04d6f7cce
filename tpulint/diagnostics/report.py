"""The result of a check, independent of any output format."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.diagnostics.findings import SEVERITIES, Finding, Severity, TargetSummary
from tpulint.source.files import Sources

NOTHING_CHECKED = "TPU005"


class FileRemark(NamedTuple):
    path: str
    kind: str
    text: str


def compiler_tally(targets: Iterable[TargetSummary]) -> str:
    """Empty without `--compile`."""
    answers = [target.compiler for target in targets if target.compiler]
    counts = Counter(answer.status for answer in answers)
    cached = sum(answer.cached for answer in answers)
    remarks = [f"{counts['refused']} refused"] * bool(counts["refused"]) + [f"{cached} cached"] * bool(cached)
    details = f" ({', '.join(remarks)})" if remarks else ""
    return f"Compiled {counts['compiled']} of {len(answers)}{details}." if answers else ""


@dataclass(frozen=True)
class Report:
    chip: str
    targets: tuple[TargetSummary, ...]
    findings: tuple[Finding, ...]
    problems: tuple[str, ...] = ()
    """Paths that could not be linted."""
    remarks: tuple[FileRemark, ...] = ()
    files: int = 1
    traced: bool = True
    incomplete: bool = False
    """A path or a declared target could not be looked at."""
    sources: Sources = field(default_factory=Sources, compare=False)
    paths: tuple[str, ...] = ()
    """The files that were looked at."""
    in_baseline: int = 0
    """How many findings a baseline took out."""
    printed: str = ""
    """The end of a script's output."""
    interrupted: bool = False
    guard: str | None = None
    """Which one the user's code ran under, if any of it ran."""

    def fails(self, fail_on: Severity = "warning") -> bool:
        """Having checked nothing fails at any level, since the errors were not looked for either."""
        return any(
            SEVERITIES.index(finding.severity) >= SEVERITIES.index(fail_on)
            or (finding.code == NOTHING_CHECKED and finding.severity != "note")
            for finding in self.findings
        )

    def closing_line(self) -> str:
        counts = Counter(finding.severity for finding in self.findings)
        tally = ", ".join(plural(counts[severity], severity) for severity in reversed(SEVERITIES) if counts[severity])
        traced = sum(target.status == "traced" for target in self.targets)
        if not self.traced:
            looked = f"Traced 0 models: with --no-trace, {plural(self.files, 'file')} had only the source rules."
        else:
            where = f" in {plural(self.files, 'file')}" if self.files != 1 else ""
            looked = f"Traced {traced} of {len(self.targets)} models{where}."
        if compiled := compiler_tally(self.targets):
            looked += f" {compiled}"
        for file in sorted({target.chip_file for target in self.targets if target.chip_file}):
            looked += f" Priced with the chip file {printable(file)}."
        if self.in_baseline:
            return f"{looked} {tally or 'No findings'} beyond the {self.in_baseline:,} in the baseline."
        return f"{looked} {tally}." if tally else f"{looked} No findings." if traced else looked
