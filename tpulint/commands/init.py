"""Writes the files in which discovery found models into `pyproject.toml`, and the calls that it had to guess."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.diagnostics.findings import TargetSummary
from tpulint.protocol.notation import is_complete
from tpulint.session.session import Selection, Session
from tpulint.session.settings import SETTINGS_VERSION, Settings


class Entry(NamedTuple):
    path: str
    target: TargetSummary | None = None
    """The call that it spells out. With none, the file's models are discovered anew on every run."""
    is_draft: bool = False
    """Written as a comment, for the user to complete."""


class Outcome(NamedTuple):
    file: Path
    entries: list[Entry]
    problems: tuple[str, ...]
    not_applied: list[str]


def write_targets(session: Session, selection: Selection) -> Outcome:
    settings = session.config.settings_for(selection.folder)
    file = settings.root / "pyproject.toml"
    before = _read(file)
    report = session.lint([target for target in session.targets(selection) if target.is_file], settings)
    by_file: dict[str, list[TargetSummary]] = {}
    for target in report.targets:
        if target.origin == "discovered" and target.call and not settings.targets_in(Path(target.path)):
            by_file.setdefault(target.path, []).append(target)
    # A call that holds a size from the code would go on passing after that size has changed.
    guesses = [target for found in by_file.values() for target in found if target.guessed and not target.found]
    verified = _trace_as_declared(guesses, session, settings)
    entries = [
        entry
        for path, found in by_file.items()
        for entry in _entries(path, found, verified)
        if not (entry.is_draft and entry.target and f"# call = {_quoted(entry.target.call or '')}" in before)
    ]
    if entries:
        _append(file, before, "".join(_written(entry, file.parent) for entry in entries))
    not_applied = dict.fromkeys(remark.text for remark in report.remarks if remark.kind == "not applied")
    return Outcome(file, entries, report.problems, list(not_applied))


def _entries(path: str, found: list[TargetSummary], verified: list[TargetSummary]) -> Iterator[Entry]:
    if any(target.status == "traced" and target not in verified for target in found):
        yield Entry(path)
    for target in found:
        if target.guessed or target.status == "failed":
            yield Entry(path, target, is_draft=target not in verified)


def _trace_as_declared(found: list[TargetSummary], session: Session, settings: Settings) -> list[TargetSummary]:
    """Those whose one-line form gives the same work as the call that was found."""
    candidates = [target for target in found if target.status == "traced" and is_complete(target.call or "")]
    calls: dict[Path, list[str]] = {}
    for target in candidates:
        calls.setdefault(Path(os.path.abspath(target.path)), []).append(target.call or "")
    report = session.lint(session.targets(Selection(list(map(str, calls)), calls)), settings)
    flops = {(target.path, target.call): target.matmul_flops for target in report.targets}
    return [target for target in candidates if flops.get((target.path, target.call)) == target.matmul_flops]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _written(entry: Entry, root: Path) -> str:
    fields, notes = {"file": Path(os.path.relpath(entry.path, root)).as_posix()}, []
    if target := entry.target:
        fields |= {"name": target.name, "call": target.call or ""}
        notes += [f"Guessed, so check: {'; '.join(target.guessed)}"] * bool(target.guessed)
        notes += [f"Did not trace: {target.reason}"] * bool(target.reason)
    else:
        notes.append("With no call, the file's models and their sizes are found anew on every run.")
    lines = ["[[tool.tpulint.targets]]", *(f"{key} = {_quoted(value)}" for key, value in fields.items())]
    return (
        "\n"
        + "".join(f"# {printable(note)}\n" for note in notes)
        + "".join(f"{'# ' * entry.is_draft}{line}\n" for line in lines)
    )


def _read(file: Path) -> str:
    try:
        return file.read_bytes().decode() if file.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {display_path(file)}: {getattr(error, 'strerror', error)}") from None


def _append(file: Path, before: str, entries: str) -> None:
    """Only adds to the end, which keeps every comment and the layout. The file is replaced in one step."""
    name = display_path(file)
    try:
        if "tpulint" not in tomllib.loads(before.removeprefix("\ufeff")).get("tool", {}):
            entries = f"\n[tool.tpulint]\nversion = {SETTINGS_VERSION}\n{entries}"
        added = ("\n" * (not before.endswith("\n")) + entries) if before else entries.lstrip()
        after = before + (added.replace("\n", "\r\n") if "\r\n" in before else added)
        tomllib.loads(after.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"cannot add to {name} ({error}). Correct it, and write any targets as [[tool.tpulint.targets]] tables."
        ) from None
    if _read(file) != before:
        raise UsageError(f"{name} changed while the models were being traced. Run `tpulint init` again.")
    try:
        write_atomically(file, after.encode())
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}. It is unchanged.") from None
