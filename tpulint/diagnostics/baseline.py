"""The findings that a team has accepted, so that only new or worse ones fail. `docs/ci.md` has the format."""

import functools
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.diagnostics.checked import Checked, Finder, How, relative
from tpulint.diagnostics.findings import SEVERITIES, Finding, Severity
from tpulint.diagnostics.identity import identity_of
from tpulint.diagnostics.merging import ranked
from tpulint.diagnostics.report import Report

BASELINE_VERSION = 1
TOLERANCE = 1.1
_PEAK_RATE_DRIFT = 4
"""The first release priced at peak rates and kept no digest of the program, so only a far longer time shows an edit."""
_COSTS = (
    *("wasted_flops", "wasted_bytes", "state_bytes", "bytes", "peak_bytes", "constant_bytes"),
    *("compiles", "passes", "over_budget"),
)
"""The first of these that a finding has is its cost. Failing all, its estimated time or its count is."""
_FIRST_RULES = {"1": 3, "2": 7, "3": 11, "4": 6, "5": 3, "6": 3, "7": 5, "8": 3}
"""How many rules each family had in the first release."""
_ABOUT_LOOKING = ("TPU001", "TPU002")
"""They tell what could not be checked, so a run that still cannot check it reports them again."""


class Entry(NamedTuple):
    code: str
    path: str
    """From the baseline's folder."""
    function: str
    subject: str
    severity: Severity
    cost: float
    found_by: tuple[Finder, ...] = ()
    """Empty if an earlier tpulint wrote it."""


class Accepted(NamedTuple):
    entries: Sequence[Entry] = ()
    graded_by: str | None = None
    """A digest of the tpulint that wrote it. The first release wrote none, and graded by each rule's thresholds."""
    programs: Mapping[str, str] = {}
    """For each target, a digest of what was traced, which no cost model or grading enters."""


@functools.cache
def _this_tpulint() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _digest([file.read_text(encoding="utf-8") for file in files])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _programs(report: Report, folder: Path) -> dict[str, str]:
    return {
        f"{relative(each.path, folder)}::{each.name}": _digest([each.slice or each.chip, each.digest])
        for each in report.targets
        if each.status == "traced"
    }


def _entry(finding: Finding, report: Report, folder: Path) -> Entry:
    code, path, function, subject = identity_of(finding, report.sources)
    return Entry(code, relative(path, folder), function, subject, finding.severity, float(f"{cost_of(finding):.4g}"))


def cost_of(finding: Finding) -> float:
    """In a unit that depends on its rule."""
    figures = (finding.cost[key] for key in _COSTS if isinstance(finding.cost.get(key), int | float))
    seconds = finding.cost.get("idle_seconds") or (finding.saving and finding.saving.seconds)
    return float(next(figures, seconds or finding.occurrences))


def _is_timed(finding: Finding) -> bool:
    """Whether its cost is an estimated time."""
    has_figure = any(isinstance(finding.cost.get(key), int | float) for key in _COSTS)
    return not has_figure and bool(finding.cost.get("idle_seconds") or (finding.saving and finding.saving.seconds))


def _parsed(stored: dict[str, Any]) -> Entry:
    entry = Entry(*(stored[key] for key in Entry._fields[:-1]))
    finders = tuple(Finder(*str.split(each, "::", 3)) for each in stored.get("found_by", ()))  # type: ignore[arg-type]
    if any(finder.how not in get_args(How) for finder in finders):
        raise ValueError("an entry is malformed")
    return entry._replace(found_by=finders)


def _stored(entry: Entry) -> dict[str, object]:
    finders = ["::".join(filter(None, finder)) for finder in entry.found_by]
    return dict(zip(Entry._fields[:-1], entry)) | ({"found_by": finders} if finders else {})


def read_baseline(path: Path) -> Accepted:
    name, way_out = display_path(path), "It is left as it is. Restore it, or name another file."
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != BASELINE_VERSION:
            raise UsageError(f"{name} is a baseline of version {data['version']!r}, which needs a later tpulint.")
        entries = list(map(_parsed, data["findings"]))
        for entry in entries:
            if not all(type(each) is str for each in entry[:5]) or entry.severity not in SEVERITIES:
                raise ValueError("an entry is malformed")
            if not math.isfinite(entry.cost):
                raise ValueError("a cost is not a number")
        return Accepted(entries, data.get("graded_by"), dict(data.get("programs", {})))
    except FileNotFoundError:
        raise UsageError(f"there is no baseline at {name}. --write-baseline makes one.") from None
    except OSError as error:
        raise UsageError(f"cannot read the baseline {name}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{name} is not a tpulint baseline ({type(error).__name__}: {error}). {way_out}") from None


def without_known(report: Report, accepted: Accepted, folder: Path) -> Report:
    """Each entry covers one finding. Findings come costliest first, and so are the entries taken."""
    known: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in sorted(accepted.entries, key=lambda entry: entry.cost):
        known[entry[:4]].append(entry)
    programs = _programs(report, folder).items()
    changed = {key.partition("::")[2] for key, digest in programs if accepted.programs.get(key) != digest}
    unchanged = {key.partition("::")[2] for key, _ in programs} - changed

    def remaining(finding: Finding) -> Finding | None:
        # Another tpulint may have let another of the merged findings stand for them all.
        faces = (_entry(each, report, folder) for each in (finding, *finding.merged) if each.code == finding.code)
        now = next((face for face in faces if known[face[:4]]), None)
        drift = 1 if accepted.graded_by or not _is_timed(finding) else _PEAK_RATE_DRIFT
        if now and not _is_worse(now._replace(cost=now.cost / drift), known[now[:4]].pop(), accepted):
            return None
        if (
            finding.target in unchanged
            and finding.basis in ("estimate", "compiler")
            and accepted.graded_by != _this_tpulint()
        ):
            return None
        if now:
            return replace(finding, message=f"{finding.message}; worse than in the baseline")
        if accepted.graded_by:
            return finding
        # The first release had no entry for what it did not list, nor for the rules that came after it.
        family, number = finding.code[3], int(finding.code[4:])
        if family != "0" and number > _FIRST_RULES.get(family, 0):
            return None
        then = finding.severity_by_thresholds
        return then and replace(finding, severity=min(then, finding.severity, key=SEVERITIES.index))

    kept = ranked(filter(None, map(remaining, report.findings)))
    return replace(report, findings=kept, in_baseline=len(report.findings) - len(kept))


def _is_worse(now: Entry, old: Entry, accepted: Accepted) -> bool:
    """At the same cost, a severity that rose under another tpulint shows a change of grading, not of the code."""
    is_graver = SEVERITIES.index(now.severity) > SEVERITIES.index(old.severity)
    return now.cost > old.cost * TOLERANCE or (
        is_graver and (now.cost > old.cost or accepted.graded_by == _this_tpulint())
    )


def _joined(found: list[Entry], unchecked: list[Entry]) -> tuple[list[Entry], bool]:
    """With one entry for a finding that is in both. Also gives whether any keeps its earlier grade."""
    waiting: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in sorted(unchecked, key=lambda entry: entry.cost):
        waiting[entry[:4]].append(entry)
    entries, is_mixed = [], False
    for entry in sorted(found, key=lambda entry: -entry.cost):
        if waiting[entry[:4]]:
            # The target that was not checked may be the one in which it costs most.
            old = waiting[entry[:4]].pop()
            is_mixed |= old.cost > entry.cost
            targets = (finder for finder in entry.found_by if finder.how != "source")
            finders = tuple(sorted({*old.found_by, *targets})) if old.found_by else ()
            entry = old._replace(found_by=finders) if old.cost > entry.cost else entry._replace(found_by=finders)
        entries.append(entry)
    rest = [entry for group in waiting.values() for entry in group]
    return sorted([*entries, *rest]), is_mixed or bool(rest)


def write_baseline(path: Path, report: Report, earlier: Accepted, enables: Callable[[str], bool]) -> Accepted:
    """An entry goes only if all that found it looked again."""
    checked = Checked(report, path.parent)
    traced_before = [(file, name) for file, _, name in (key.partition("::") for key in earlier.programs)]

    def stays(entry: Entry) -> bool:
        if not checked.exists(entry.path):
            return False
        if not (report.traced and enables(entry.code)):
            return True
        if entry.code in _ABOUT_LOOKING and entry.path in checked.paths:
            return False
        if entry.found_by:
            return not all(map(checked.has_looked, entry.found_by))
        return checked.may_have_missed(entry.path, traced_before)

    found = [
        _entry(finding, report, path.parent)._replace(found_by=tuple(sorted(checked.finders(finding))))
        for finding in report.findings
    ]
    entries, kept = _joined(found, list(filter(stays, earlier.entries)))
    # What stays was graded by whichever tpulint wrote it.
    graded_by = earlier.graded_by if kept else _this_tpulint()
    programs = {**(earlier.programs if kept else {}), **_programs(report, path.parent)}
    data = {
        "version": BASELINE_VERSION,
        "graded_by": graded_by,
        "findings": [_stored(entry) for entry in entries],
        "programs": dict(sorted(programs.items())),
    }
    try:
        write_atomically(path, (json.dumps(data, indent=2) + "\n").encode())
    except OSError as error:
        raise UsageError(
            f"cannot write the baseline {display_path(path)}: {error.strerror}. It is unchanged."
        ) from None
    return Accepted(entries, graded_by, programs)
