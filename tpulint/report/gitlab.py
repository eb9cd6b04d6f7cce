"""GitLab's code quality report."""

import json

from tpulint.diagnostics.identity import fingerprints
from tpulint.diagnostics.report import Report
from tpulint.report.text import in_full, in_repository

_SEVERITIES = {"note": "info", "warning": "major", "error": "critical"}


def as_text(report: Report) -> str:
    issues = [
        {
            "check_name": finding.code,
            "description": f"{finding.code}: {in_full(finding)}",
            "severity": _SEVERITIES[finding.severity],
            "fingerprint": fingerprint,
            "location": {
                "path": in_repository(finding.path),
                "lines": {"begin": 1 if finding.span.cell else finding.line},
            },
        }
        for finding, fingerprint in zip(report.findings, fingerprints(report.findings, report.sources))
    ]
    return json.dumps(issues, indent=2) + "\n"
