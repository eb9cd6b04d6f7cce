"""One line for each finding."""

from tpulint.findings import Finding
from tpulint.report import Report
from tpulint.report.text import printable


def one_line(finding: Finding) -> str:
    # A model that was not traced is of no use without the way to trace it.
    return f"{finding.message} -- {finding.help}" if finding.code == "TPU001" else finding.message


def as_text(report: Report) -> str:
    lines = [f"{f.span}: {f.severity}[{f.code}] {one_line(f)}" for f in report.findings]
    return "".join(f"{printable(line)}\n" for line in [*lines, report.closing_line()])
