"""The findings that a team has accepted, so that only new or worse ones fail. `docs/ci.md` has the format."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import SEVERITIES, Finding
from tpulint.diagnostics.identity import identity_of
from tpulint.diagnostics.report import Report

BASELINE_VERSION = 1
_TOLERANCE = 1.1
_COSTS = ("wasted_flops", "wasted_bytes", "state_bytes", "bytes", "peak_bytes", "constant_bytes", "compiles", "passes")
"""The first of these that a finding has is its cost. Failing all, its estimated time or its count is."""


class Entry(NamedTuple):
    code: str
    path: str
    """From the baseline's folder."""
    function: str
    subject: str
    severity: str
    cost: float


def _entry(finding: Finding, report: Report, folder: Path) -> Entry:
    code, path, function, subject = identity_of(finding, report.sources)
    figures = (finding.cost[key] for key in _COSTS if isinstance(finding.cost.get(key), int | float))
    cost = next(figures, finding.seconds or finding.occurrences)
    relative = Path(os.path.relpath(os.path.abspath(path), folder)).as_posix()
    return Entry(code, relative, function, subject, finding.severity, float(f"{cost:.4g}"))


def read_baseline(path: Path) -> list[Entry]:
    name, way_out = display_path(path), "It is left as it is. Restore it, or name another file."
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != BASELINE_VERSION:
            raise UsageError(f"{name} is a baseline of version {data['version']!r}, which needs a later tpulint.")
        entries = [Entry(*(each[key] for key in Entry._fields)) for each in data["findings"]]
        for entry in entries:
            if not all(type(each) is str for each in entry[:5]) or entry.severity not in SEVERITIES:
                raise ValueError("an entry is malformed")
            if not math.isfinite(entry.cost):
                raise ValueError("a cost is not a number")
        return entries
    except FileNotFoundError:
        raise UsageError(f"there is no baseline at {name}. --write-baseline makes one.") from None
    except OSError as error:
        raise UsageError(f"cannot read the baseline {name}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{name} is not a tpulint baseline ({type(error).__name__}: {error}). {way_out}") from None


def without_known(report: Report, entries: list[Entry], folder: Path) -> Report:
    """Each entry covers one finding. Findings come costliest first, and so are the entries taken."""
    known: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.cost):
        known[entry[:4]].append(entry)
    kept = []
    for finding in report.findings:
        now = _entry(finding, report, folder)
        old = known[now[:4]].pop() if known[now[:4]] else None
        if old is None:
            kept.append(finding)
        elif now.cost > old.cost * _TOLERANCE or SEVERITIES.index(finding.severity) > SEVERITIES.index(old.severity):
            kept.append(replace(finding, message=f"{finding.message}; worse than in the baseline"))
    return replace(report, findings=tuple(kept), in_baseline=len(report.findings) - len(kept))


def write_baseline(path: Path, report: Report, earlier: list[Entry], enables: Callable[[str], bool]) -> list[Entry]:
    """Entries stay if this run could not have found them: it left out their file, their rule, or the tracing."""
    found = [_entry(finding, report, path.parent) for finding in report.findings]
    seen = {Path(os.path.abspath(each)) for each in (*report.paths, *(finding.path for finding in report.findings))}
    renewed = {entry[:4] for entry in found}

    def stays(entry: Entry) -> bool:
        file = Path(os.path.abspath(path.parent / entry.path))
        was_sought = file in seen and report.traced and enables(entry.code)
        return file.exists() and not was_sought and entry[:4] not in renewed

    entries = sorted([*found, *filter(stays, earlier)])
    data = {"version": BASELINE_VERSION, "findings": [entry._asdict() for entry in entries]}
    try:
        write_atomically(path, (json.dumps(data, indent=2) + "\n").encode())
    except OSError as error:
        raise UsageError(
            f"cannot write the baseline {display_path(path)}: {error.strerror}. It is unchanged."
        ) from None
    return entries
