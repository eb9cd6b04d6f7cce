"""From both sides' results to what moved, and why."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tpulint.commands.diff.changed_files import edits_since
from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.explanation import explained
from tpulint.commands.diff.new_findings import NewFindings, each_alone
from tpulint.commands.diff.pairing import pair_up
from tpulint.commands.diff.records import BaseSide, Change
from tpulint.commands.diff.repository import Base
from tpulint.commands.diff.statuses import with_statuses
from tpulint.commands.diff.verdicts import Verdicts
from tpulint.diagnostics.findings import SEVERITIES, Finding
from tpulint.diagnostics.merging import ranked
from tpulint.diagnostics.report import Report
from tpulint.session.config import Config
from tpulint.session.settings import Settings

_NOT_LOOKED_AT = ("TPU001", "TPU002")


def what_moved(
    base: Base, before: BaseSide, after: Report, fresh: Report, config: Config, settings: Settings, files: set[str]
) -> tuple[tuple[Change, ...], Report]:
    """`fresh` is `after` without the findings in the baseline. `files` are those of the settings."""

    @functools.cache
    def edits() -> Edits:
        return edits_since(base, before, after, files)

    sources = after.sources
    verdicts, changes, regressions = Verdicts(after.targets, before.accepted, sources), [], []
    for change in with_statuses(pair_up(before.targets, after.targets, edits), after, edits):
        if change.status == "changed":
            own = config.settings_for(Path(os.path.abspath(change.latest.path)))
            change = explained(change, edits(), files | before.settings_files, sources, own.max_slowdown)
            change, found = verdicts.on(change, own)
            regressions += found
        changes.append(change)
    least = min(settings.fail_on, "warning", key=SEVERITIES.index)
    failures = list(_why_failed(changes, after))
    judged = [each for each in fresh.findings if not any(each.cause == failure.cause for failure in failures)]
    new = NewFindings(before.findings, changes, sources, edits).among(judged, least)
    is_blind = bool(changes) and all(change.status == "failed" for change in changes)
    incomplete = bool(after.problems) or is_blind or any(c.status == "failed" and c.verdict for c in changes)
    findings = (*failures, *ranked(regressions), *ranked(new))
    findings = tuple(sorted(findings, key=lambda each: -SEVERITIES.index(each.severity)))
    return tuple(changes), replace(fresh, findings=findings, incomplete=incomplete)


def _why_failed(changes: Sequence[Change], report: Report) -> Iterator[Finding]:
    """What `check` would only note, since it cannot know that the model used to trace."""
    broken = [change.latest for change in changes if change.status == "failed" and change.verdict]
    names = {t.name for t in report.targets if t.status == "failed" and any(t.path == b.path for b in broken)}
    for finding in report.findings:
        faces = list(each_alone([finding]))
        if finding.code in _NOT_LOOKED_AT and any(
            face.target in names or (not face.target and any(face.path == b.path for b in broken)) for face in faces
        ):
            yield replace(finding, severity="error")
