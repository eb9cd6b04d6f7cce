"""Prices both sides and compares them, or recalls the last comparison if nothing that went into it has changed."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tpulint.base.dependencies import Dependencies, joined, state_of
from tpulint.base.errors import UsageError
from tpulint.commands.diff.environment import source_before_copies, variables_set
from tpulint.commands.diff.records import Change, Comparison
from tpulint.commands.diff.repository import Base, find_base
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import Report
from tpulint.session import cache
from tpulint.session.config import Config
from tpulint.session.progress import Progress
from tpulint.session.session import Selection, Session
from tpulint.session.target import Target
from tpulint.source import disk
from tpulint.source.files import Sources

Accepted = Callable[[Report], Report]
"""Takes out the findings that are in the baseline."""


def compare(selection: Selection, config: Config, revision: str, progress: Progress, accepted: Accepted) -> Comparison:
    base = find_base(selection.folder, revision)
    if config.settings_for(selection.folder).no_trace:
        raise UsageError("a diff has to trace both sides, but the settings say no-trace. --trace allows it.")
    with _usable_cache(config, selection) as config, Session(config, progress) as session:
        # A path that is gone may be a target that was removed.
        present = selection._replace(paths=[path for path in selection.paths if os.path.lexists(path)])
        targets, settings = (
            session.targets(selection if selection.names else present),
            config.settings_for(selection.folder),
        )
        # How the report is written has no bearing on what is in it.
        judging = replace(settings, output_format="", output_file=None, exit_zero=False)
        inputs = selection, [target.cache_entry() for target in targets], session.problems, judging
        entry = cache.entry_for(cache.cache_folder(settings) or "", "comparison", base.root, base.commit, inputs)
        if kept := cache.load(entry):
            return Comparison(base, *kept[0])
        changes, report, read = _compared(base, selection, session, targets, accepted)
        if read is not None:
            cache.store(entry, read, (changes, report))
        return Comparison(base, changes, report)


@contextlib.contextmanager
def _usable_cache(config: Config, selection: Selection) -> Iterator[Config]:
    """The base is checked out in the cache, which also notes the files that each target reads."""
    folder = cache.cache_folder(config.settings_for(selection.folder))
    if folder and os.access(folder, os.W_OK):
        yield config
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tpulint-") as scratch, variables_set({"TPULINT_CACHE_DIR": scratch}):
        yield Config({**config.options, "no-cache": False}, config.file, config.isolated, itemise=True)


def _compared(
    base: Base, selection: Selection, session: Session, targets: Sequence[Target], accepted: Accepted
) -> tuple[tuple[Change, ...], Report, Dependencies | None]:
    from tpulint.commands.diff.base_side import base_side
    from tpulint.commands.diff.base_tracing import read_by
    from tpulint.commands.diff.changes import what_moved

    config, settings = session.config, session.config.settings_for(selection.folder)
    files = {os.path.realpath(each.file) for each in (settings, *(t.settings for t in targets)) if each.file}
    named = (*files, *map(str, filter(None, [settings.baseline])))
    read: Dependencies = {("content", path): state_of("content", path) for path in named}
    with variables_set(source_before_copies(settings, base.root)):
        after = session.lint(targets, settings)
        if after.interrupted:
            raise KeyboardInterrupt
        read_now = read_by(targets)
        before, read_then = base_side(base, selection, config, targets, session.progress)
    if nowhere := [path for path in selection.paths if not os.path.lexists(path) and path not in before.paths]:
        raise UsageError(f"{nowhere[0]}: no such file or folder, here or at {base.label}. Check the path.")
    with disk.noting(read):
        changes, report = what_moved(base, before, after, accepted(after), config, settings, files)
    changes = tuple(
        replace(c, before=c.before and _brief(c.before), after=c.after and _brief(c.after)) for c in changes
    )
    report = replace(report, targets=tuple(map(_brief, report.targets)), sources=Sources())
    return changes, report, None if read_now is None or read_then is None else joined(joined(read, read_now), read_then)


def _brief(target: TargetSummary) -> TargetSummary:
    return replace(target, itemised=None)
