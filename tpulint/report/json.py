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
        "targets": [target_data(target) for target in report.targets],
        "findings": [finding_data(finding) for finding in report.findings],
        "remarks": [remark._asdict() for remark in report.remarks],
        "guard": report.guard,
        "in_baseline": report.in_baseline,
        "problems": list(report.problems),
    }


def target_data(target: TargetSummary) -> dict[str, Any]:
    every = dataclasses.asdict(dataclasses.replace(target, itemised=None)).items()
    fields = ((key, value) for key, value in every if value or key not in ("declared_as", "itemised"))
    return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}


def finding_data(finding: Finding) -> dict[str, Any]:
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
