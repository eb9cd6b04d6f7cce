"""Writes the targets that discovery found into `pyproject.toml`."""

import json
import os
import tomllib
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


class Outcome(NamedTuple):
    file: Path
    written: list[TargetSummary]
    drafts: list[TargetSummary]
    """Written as comments, for the user to complete."""
    problems: tuple[str, ...]


def write_targets(session: Session, selection: Selection) -> Outcome:
    settings = session.config.settings_for(selection.folder)
    file = settings.root / "pyproject.toml"
    before = _read(file)
    report = session.lint(session.targets(selection), settings)
    found = [target for target in report.targets if target.origin == "discovered" and target.call]
    verified = _trace_as_declared(found, session, settings)
    # Declaring one target turns discovery off for its file, so a file is declared only if that loses no model.
    lossy = {target.path for target in found if target.status == "traced" and target not in verified}
    written = [target for target in verified if target.path not in lossy]
    drafts = [t for t in found if t not in written and f"# call = {_quoted(t.call or '')}" not in before]
    if written or drafts:
        _append(
            file, before, "".join(_entry(t, file.parent, draft=t in drafts) for t in found if t in written + drafts)
        )
    return Outcome(file, written, drafts, report.problems)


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


def _entry(target: TargetSummary, root: Path, *, draft: bool) -> str:
    notes = [f"Guessed, so check: {'; '.join(target.guessed)}"] if target.guessed else []
    if draft:
        notes.append(
            f"Did not trace: {target.reason}" if target.reason else "Traced with no set-up; declaring is optional."
        )
    fields = {
        "file": Path(os.path.relpath(target.path, root)).as_posix(),
        "name": target.name,
        "call": target.call or "",
    }
    lines = ["[[tool.tpulint.targets]]", *(f"{key} = {_quoted(value)}" for key, value in fields.items())]
    return (
        "\n"
        + "".join(f"# {printable(note)}\n" for note in notes)
        + "".join(f"{'# ' * draft}{line}\n" for line in lines)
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
