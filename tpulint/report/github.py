"""Workflow commands, which GitHub shows as annotations."""

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.report import Report
from tpulint.report.markdown import plain
from tpulint.report.text import in_full, in_repository

_LEVELS = {"note": "notice", "warning": "warning", "error": "error"}
_MOST_ROWS = 1000
"""A summary may take 1 MiB."""


def as_text(report: Report, closing: str = "") -> str:
    # It may name a chip file, and is no command, so the runner would search it for one of the older form.
    closing = printable(closing or report.closing_line()).replace("##[", "## [")
    return "".join(f"{line}\n" for line in [*map(_annotation, report.findings), closing])


def step_summary(report: Report) -> str:
    """GitHub shows about ten annotations of each level for a step. This has them all, as Markdown."""
    rows = (
        f"| {finding.severity} | {finding.code} | {plain(str(finding.span))} | {plain(in_full(finding))} |\n"
        for finding in report.findings[:_MOST_ROWS]
    )
    table = "| Level | Rule | Place | Finding |\n|---|---|---|---|\n" + "".join(rows) if report.findings else ""
    rest = f"\nThe log has {len(report.findings) - _MOST_ROWS:,} more.\n" if len(report.findings) > _MOST_ROWS else ""
    return f"## tpulint\n\n{plain(report.closing_line())}\n\n{table}{rest}\n"


def _data(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(value: object) -> str:
    return _data(str(value)).replace(":", "%3A").replace(",", "%2C")


def _annotation(finding: Finding) -> str:
    span = finding.span
    properties: dict[str, object] = {"title": f"tpulint ({finding.code})", "file": in_repository(span.path)}
    # A cell's lines are not the notebook file's, and GitHub drops an annotation with columns over several lines.
    if not span.cell:
        properties |= {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:
            properties |= {"col": span.column, "endColumn": span.end_column}
    parts = [f"{span}: {finding.code} {finding.message}"]
    notes = {"cost": finding.detail, "help": finding.help, "saves": finding.saving_in_words}
    parts += [f"{title}: {text}" for title, text in notes.items() if text]
    listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
    return f"::{_LEVELS[finding.severity]} {listed}::{_data(chr(10).join(parts))}"
