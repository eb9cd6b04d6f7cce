"""Workflow commands, which GitHub shows as annotations."""

from tpulint.findings import Finding
from tpulint.report import Report
from tpulint.report.text import printable

_LEVELS = {"note": "notice", "warning": "warning", "error": "error"}


def as_text(report: Report) -> str:
    return "".join(f"{line}\n" for line in [*map(_annotation, report.findings), report.closing_line()])


def _data(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(value: object) -> str:
    return _data(str(value)).replace(":", "%3A").replace(",", "%2C")


def _annotation(finding: Finding) -> str:
    span = finding.span
    properties: dict[str, object] = {"title": f"tpulint ({finding.code})", "file": span.path}
    # A cell's lines are not the notebook file's, and GitHub drops an annotation with columns over several lines.
    if not span.cell:
        properties |= {"line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:
            properties |= {"col": span.column, "endColumn": span.end_column}
    parts = [f"{span}: {finding.code} {finding.message}"]
    parts += [f"{title}: {text}" for title, text in (("cost", finding.detail), ("help", finding.help)) if text]
    listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
    return f"::{_LEVELS[finding.severity]} {listed}::{_data(chr(10).join(parts))}"
