"""Tells a target that was removed from one that is missing because its file or its command is broken."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tpulint.base.paths import display_path
from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.new_findings import each_alone
from tpulint.commands.diff.pairing import Pair
from tpulint.commands.diff.records import Change
from tpulint.commands.diff.verdicts import compared
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import Report
from tpulint.source.survey import HOOK

_NO_LONGER_TRACES, _DOES_NOT_TRACE = "no longer traces", "does not trace"


def with_statuses(pairs: Sequence[Pair], report: Report, edits: Callable[[], Edits]) -> Iterator[Change]:
    lost = [_lost(old, report, edits()) for old, new in pairs if old and not new and not _is_whole(old)]
    told = {(change.after.path, change.after.declared_as) for change in lost if change.after}
    for old, new in pairs:
        if not new:
            continue
        if old and old.status == "traced":
            yield (
                compared(old, new) if new.status == "traced" else Change("failed", old, new, verdict=_NO_LONGER_TRACES)
            )
        elif new.status == "traced":
            yield Change("added", None if old and _did_not_exist(old) else old, new)
        elif not (_is_whole(new) and (new.path, new.declared_as) in told):
            is_declared_anew = not old and new.origin != "discovered"
            yield Change("failed", old, new, verdict=_DOES_NOT_TRACE * is_declared_anew)
    yield from lost


def _lost(old: TargetSummary, report: Report, edits: Edits) -> Change:
    if old.status == "failed":
        return Change("removed", old, None)
    path = display_path(edits.path_now(os.path.realpath(old.path)))
    others = [each for each in report.targets if each.path in (path, old.path)]
    if whole := next((each for each in others if _is_whole(each) and each.declared_as == old.declared_as), None):
        return Change("failed", old, replace(whole, name=old.name), verdict=_NO_LONGER_TRACES)
    is_unreadable = not others and any(f.code == "TPU002" and f.path == path for f in each_alone(report.findings))
    # The settings still list a file that is gone.
    is_missed = not others and any(os.path.basename(old.path) in problem for problem in report.problems)
    return (
        Change("failed", old, None, verdict=_NO_LONGER_TRACES)
        if is_unreadable or is_missed
        else Change("removed", old, None)
    )


def _is_whole(target: TargetSummary) -> bool:
    """A file that does not load, or a command that crashes, fails as a whole and under a name of its own."""
    name = target.name.removesuffix(f" [{target.declared_as}]")
    return target.status == "failed" and name in (os.path.basename(target.path), f"{HOOK}()")


def _did_not_exist(target: TargetSummary) -> bool:
    """The user's call was tried at the base too."""
    return (target.reason or "").startswith("the file defines no ")
