"""Gives a target's change its causes, each with the edit behind it."""

import math
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from tpulint.commands.diff.batches import is_only_larger
from tpulint.commands.diff.blame import Blame
from tpulint.commands.diff.causes import LineChange, changes_by_line
from tpulint.commands.diff.edits import Edits, tokens_of
from tpulint.commands.diff.records import Behind, Cause, Change, Edit
from tpulint.commands.diff.verdicts import NOISE, is_slower, no_longer_fits
from tpulint.diagnostics.itemised import Itemised
from tpulint.ir.program import Frame
from tpulint.source.files import Sources

_MOST_BLAMED = 10
_MOSTLY = 0.5
_ROUNDING = 1e-12


def explained(
    change: Change, edits: Edits, settings_files: Collection[str], sources: Sources, max_slowdown: float
) -> Change:
    assert change.before and change.before.itemised and change.after and change.after.itemised
    before, after = change.before.itemised, change.after.itemised
    slower = is_slower(change, max_slowdown) and not is_only_larger(change.before, change.after, change.growth)
    is_as_long = math.isclose(change.before.seconds or 0, change.after.seconds or 0, rel_tol=NOISE)
    by_memory = not slower and (is_as_long or no_longer_fits(change))
    # A larger batch costs more on every line, and is no part of a slowdown.
    growth = change.growth if slower else 1.0

    def size(line: LineChange) -> float:
        return line.peak_bytes if by_memory else line.seconds - (growth - 1) * line.seconds_before

    lines = changes_by_line(before.items, after.items, edits)
    lines = [line for line in lines if abs(line.seconds) > _ROUNDING or round(line.peak_bytes)]
    # Of a line's work that moved to another line, the new place comes first.
    lines.sort(
        key=lambda line: (-abs(size(line)) * (1 if size(line) > 0 else 1 - 1e-6), -abs(line.peak_bytes), line.line)
    )
    files = {path for item in after.items for path, _ in item.chain} | {
        f for f in after.files or () if f.endswith(".py")
    }
    blame = Blame(_bearing_on(before, after, edits, settings_files), sorted(files), sources, growth)
    blamed = [blame.behind(line) for line in lines[:_MOST_BLAMED]]
    totals: dict[Edit, float] = defaultdict(float)
    direction = 1 if sum(map(size, lines)) >= 0 else -1
    for line, edit in zip(lines, blamed):
        if edit:
            totals[edit] += size(line) * direction

    def shown(edit: Edit | None) -> Behind | None:
        return edit and Behind(sources.span(Frame(*edit.line)), edit.text, edit.was)

    causes = (
        Cause(
            sources.span(Frame(*line.line)),
            edits.text_then(line.was) if line.was else sources.text(line.line[0]).line(line.line[1]).strip(),
            line.seconds if abs(line.seconds) > _ROUNDING else 0.0,
            round(line.peak_bytes),
            shown(edit),
            bool(line.was),
        )
        for line, edit in zip(lines, [*blamed, *[None] * len(lines)])
    )
    return replace(change, causes=tuple(causes), behind=shown(max(totals, key=totals.__getitem__, default=None)))


def _bearing_on(before: Itemised, after: Itemised, edits: Edits, settings_files: Collection[str]) -> list[Edit]:
    """Those in the files that the target read, and those that changed its own entry in the settings."""
    files = None if before.files is None or after.files is None else {*map(edits.path_now, before.files), *after.files}
    was, now = set(tokens_of(before.declaration)), set(tokens_of(after.declaration))

    def bears(edit: Edit) -> bool:
        if edit.line[0] not in settings_files:
            # Where a command names another config, that choice is the edit, and not each line of a new file.
            name = os.path.basename(edit.line[0])
            is_chosen = name in after.declaration and name not in before.declaration and not edit.was
            return not is_chosen and (files is None or edit.line[0] in files)
        old, new = set(tokens_of(edit.was)), set(tokens_of(edit.text))
        # A word such as `512` may be in the entry twice, and have changed once.
        is_its = (new - old) <= now and (old - new) <= was if edit.was and edit.text else (new | old) & (now ^ was)
        return bool(is_its) and before.declaration != after.declaration

    def share_in_entry(edit: Edit) -> float:
        value = set(tokens_of((edit.text or edit.was).partition("=")[2])) - {"'"}
        return len(value & (now if edit.text else was)) / (len(value) or 1)

    # Several entries may have had the same number changed.
    found = list(filter(bears, edits.all))
    entries = sorted((edit for edit in found if edit.line[0] in settings_files), key=share_in_entry)
    own = {tokens_of(edit.text or edit.was)[0]: edit for edit in entries if share_in_entry(edit) > _MOSTLY}
    return [edit for edit in found if edit not in entries] + (list(own.values()) or entries)
