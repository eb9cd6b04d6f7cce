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
from tpulint.commands.diff.pairing import Pair, pair_up
from tpulint.commands.diff.records import BaseSide, Change
from tpulint.commands.diff.repository import Base
from tpulint.commands.diff.verdicts import Verdicts, compared, is_slower, no_longer_fits
from tpulint.diagnostics.findings import SEVERITIES, Finding, TargetSummary
from tpulint.diagnostics.merging import ranked
from tpulint.diagnostics.report import Report
from tpulint.session.config import Config
from tpulint.session.settings import Settings

_NOT_LOOKED_AT = ("TPU001", "TPU002")
NO_LONGER_TRACES, DOES_NOT_TRACE = "no longer traces", "does not trace"


def what_moved(
    base: Base, before: BaseSide, after: Report, fresh: Report, config: Config, settings: Settings, files: set[str]
) -> tuple[tuple[Change, ...], Report]:
    """`fresh` is `after` without the findings in the baseline. `files` are those of the settings."""

    @functools.cache
    def edits() -> Edits:
        return edits_since(base, before, after, files)

    sources = after.sources
    verdicts, changes, regressions = Verdicts(after.targets, before.accepted, sources), [], []
    for change in _changes(pair_up(before.targets, after.targets, edits), after, config):
        if change.status == "changed":
            own = config.settings_for(Path(os.path.abspath(change.latest.path)))
            is_about_memory = no_longer_fits(change) and not is_slower(change, own.max_slowdown)
            is_about_memory |= _only_memory_moved(change)
            change = explained(change, edits(), files | before.settings_files, sources, is_about_memory)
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


def _only_memory_moved(change: Change) -> bool:
    assert change.before and change.after
    return abs((change.after.seconds or 0) - (change.before.seconds or 0)) <= 0.001 * (change.before.seconds or 0)


def _changes(pairs: Sequence[Pair], report: Report, config: Config) -> Iterator[Change]:
    # A file that does not load, or a command that crashes, fails as a whole and under a name of its own.
    wholes = [new for old, new in pairs if new and new.status == "failed" and _is_whole(new)]
    unreadable = {each.path for each in each_alone(report.findings) if each.code == "TPU002"}
    lost = [old for old, new in pairs if old and not new and old.status == "traced"]
    for old, new in pairs:
        was_traced = bool(old and old.status == "traced")
        if new and new.status == "traced":
            yield compared(old, new) if old and was_traced else Change("added", old, new)
        elif new and was_traced:
            yield Change("failed", old, new, verdict=NO_LONGER_TRACES)
        elif new and not (new in wholes and any(_is_part_of(each, new) for each in lost)):
            is_new = not old and new.origin != "discovered"
            yield Change("failed", old, new, verdict=DOES_NOT_TRACE if is_new else "")
        elif old and not new and was_traced:
            whole = next((each for each in wholes if _is_part_of(old, each)), None)
            is_unreadable = old.path in unreadable and not any(each.path == old.path for each in report.targets)
            is_broken = whole or is_unreadable or _is_declared_but_gone(old, config)
            after = whole and replace(whole, name=old.name)
            yield Change("failed", old, after, verdict=NO_LONGER_TRACES) if is_broken else Change("removed", old, None)
        elif old and not new and not _is_whole(old):
            yield Change("removed", old, None)


def _is_whole(target: TargetSummary) -> bool:
    stem = target.name.removesuffix(f" [{target.declared_as}]")
    return stem in (os.path.basename(target.path), "tpulint_targets()")


def _is_part_of(target: TargetSummary, whole: TargetSummary) -> bool:
    return (target.path, target.declared_as) == (whole.path, whole.declared_as)


def _is_declared_but_gone(target: TargetSummary, config: Config) -> bool:
    path = Path(os.path.abspath(target.path))
    settings = config.settings_for(path)
    is_declared = settings.targets_in(path) or any(path.name in each.command for each in settings.commands)
    return bool(is_declared) and not path.exists()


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
