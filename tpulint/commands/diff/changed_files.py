"""Reads both versions of the files that the targets read."""

import os
from collections.abc import Iterable, Iterator

from tpulint.base.dependencies import SETTINGS_SUFFIXES
from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.records import BaseSide
from tpulint.commands.diff.repository import Base
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import Report
from tpulint.source.text import SourceText, read_or_empty

_MOST_BYTES = 2**18
"""Of a file that is not code. A larger one is data."""


def edits_since(base: Base, before: BaseSide, after: Report, settings_files: Iterable[str]) -> Edits:
    then = {*_files_of(before.targets), *(known.line[0] for known in before.findings), *before.settings_files}
    now = {*_files_of(after.targets), *(os.path.realpath(each.path) for each in after.findings), *settings_files}
    is_unsure = any(each.itemised and each.itemised.files is None for each in (*before.targets, *after.targets))
    paths = sorted(
        then | now | {path for path in (base.changed_paths() if is_unsure else ()) if path.endswith(SETTINGS_SUFFIXES)}
    )
    paths = [path for path in paths if path.startswith(f"{base.root}{os.sep}") and not _is_data(path)]
    contents, old, new = base.contents(paths), dict[str, SourceText](), dict[str, SourceText]()
    for path in paths:
        if path not in contents and path in then:
            # Git does not track it, so both sides read the same file.
            continue
        was = read_or_empty(path, {path: contents[path]}) if path in contents else None
        present = read_or_empty(path, {}) if os.path.isfile(path) else None
        if was != present and not any(map(_is_binary, (was, present))):
            old |= {path: was} if was else {}
            new |= {path: present} if present else {}
    return Edits(old, new)


def _files_of(targets: Iterable[TargetSummary]) -> Iterator[str]:
    for itemised in filter(None, (target.itemised for target in targets)):
        yield from (itemised.anchor[0], *(itemised.files or ()))
        yield from {path for item in itemised.items for path, _ in item.chain}


def _is_data(path: str) -> bool:
    return not path.endswith((".py", ".ipynb")) and os.path.isfile(path) and os.path.getsize(path) > _MOST_BYTES


def _is_binary(source: SourceText | None) -> bool:
    return bool(source and "\0" in source.text)
