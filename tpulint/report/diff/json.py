"""`docs/diff.md` describes the fields."""

import json
from typing import Any

from tpulint.commands.diff.records import Behind, Cause, Change, Comparison
from tpulint.report.json import JSON_VERSION, finding_data, target_data


def as_text(comparison: Comparison) -> str:
    data = {
        "version": JSON_VERSION,
        "base": comparison.base.commit,
        "base_name": comparison.base.name,
        "moved": comparison.has_moved,
        "targets": list(map(_change, comparison.changes)),
        "findings": list(map(finding_data, comparison.report.findings)),
        "problems": list(comparison.report.problems),
    }
    return json.dumps(data, indent=2) + "\n"


def _change(change: Change) -> dict[str, Any]:
    return {
        "name": change.latest.name,
        "path": change.latest.path,
        "status": change.status,
        "verdict": change.verdict or None,
        "slowdown": change.slowdown,
        "before": change.before and target_data(change.before),
        "after": change.after and target_data(change.after),
        "edit": _edit(change.behind),
        "causes": list(map(_cause, change.causes)),
    }


def _cause(cause: Cause) -> dict[str, Any]:
    return {
        "path": cause.span.path,
        "line": cause.span.line,
        "cell": cause.span.cell,
        "seconds": cause.seconds,
        "peak_bytes": cause.peak_bytes,
        "code": cause.code,
        "removed": cause.is_removed,
        "edit": _edit(cause.behind),
    }


def _edit(behind: Behind | None) -> dict[str, Any] | None:
    if not behind:
        return None
    span = behind.span
    return {"path": span.path, "line": span.line, "cell": span.cell, "text": behind.text, "was": behind.was}
