"""The JSON report. `docs/output.md` describes its fields."""

import dataclasses
import json
from typing import Any

from tpulint.diagnostics.findings import Finding, TargetSummary
from tpulint.diagnostics.report import Report

JSON_VERSION = 1


def as_text(report: Report) -> str:
    return json.dumps(as_data(report), indent=2) + "\n"


def as_data(report: Report) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "chip": report.chip,
        "targets": [_target(target) for target in report.targets],
        "findings": [_finding(finding) for finding in report.findings],
        "remarks": [remark._asdict() for remark in report.remarks],
        "guard": report.guard,
        "in_baseline": report.in_baseline,
        "problems": list(report.problems),
    }


def _target(target: TargetSummary) -> dict[str, Any]:
    fields = ((key, value) for key, value in dataclasses.asdict(target).items() if value or key != "declared_as")
    return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "name": finding.name,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        **finding.span._asdict(),
        "target": finding.target,
        "occurrences": finding.occurrences,
        "basis": finding.basis,
        "label": finding.label,
        "detail": finding.detail,
        "saving": finding.saving._asdict() if finding.saving else None,
        "cost": dict(finding.cost),
        "related": [
            {"path": span.path, "line": span.line, "cell": span.cell, "message": message}
            for span, message in finding.related
        ],
    }
