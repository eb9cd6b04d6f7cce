"""One line for each finding."""

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.report import Report


def one_line(finding: Finding) -> str:
    # A model that was not traced is of no use without the way to trace it.
    if finding.code == "TPU001":
        return f"{finding.message} -- {finding.help}"
    return finding.message + (f"; the remedy saves {saving}" if (saving := finding.saving_in_words) else "")


def as_text(report: Report, *, cheap_notes: bool = True) -> str:
    """The notes of TPU001 and TPU002 always show, since they tell of what was not looked at."""
    shown = (f for f in report.findings if cheap_notes or f.severity != "note" or f.code in ("TPU001", "TPU002"))
    lines = [f"{f.span}: {f.severity}[{f.code}] {one_line(f)}" for f in shown]
    gaps = (f"{r.kind}: {r.text}" for r in report.remarks if cheap_notes and r.kind in ("not looked at", "not applied"))
    lines += dict.fromkeys(gaps)
    return "".join(f"{printable(line)}\n" for line in [*lines, report.closing_line()])
