"""Adds targets to `pyproject.toml`, and keeps every comment, setting and line end that it has."""

import contextlib
import copy
import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.session.settings import SETTINGS_VERSION

_BOM = "\ufeff"


class Table(NamedTuple):
    fields: dict[str, str]
    notes: Sequence[str] = ()
    is_draft: bool = False
    """Written as a comment, for the user to complete."""

    def text(self) -> str:
        lines = tomlkit.dumps({"tool": {"tpulint": {"targets": [self.fields]}}}).rstrip("\n").split("\n")
        notes = "".join(f"# {printable(note)}\n" for note in self.notes)
        return "\n" + notes + "".join(f"{'# ' * self.is_draft}{line}\n" for line in lines)


class SettingsFile:
    """It is read first, so that a bad one costs no time."""

    def __init__(self, path: Path) -> None:
        self.path, self._name = path, display_path(path)
        self._before = self._read()
        try:
            self._data = tomllib.loads(self._before.removeprefix(_BOM))
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"cannot add to {self._name} ({error}). Correct it first.") from None

    def has_draft(self, key: str, value: str) -> bool:
        return f"# {tomlkit.dumps({key: value}).rstrip()}" in self._before

    def add(self, tables: Sequence[Table]) -> None:
        """The file is replaced in one step, by a text that reads as the old settings and the new targets."""
        text = self._before.removeprefix(_BOM)
        expected = self._expected(tables)
        after = next((each for each in self._edits(text, tables) if _data_of(each) == expected), None)
        if after is None:
            raise UsageError(f"cannot add to {self._name}. Give it a [tool.tpulint] table, and run this again.")
        if self._read() != self._before:
            raise UsageError(f"{self._name} changed while the models were being traced. Run `tpulint init` again.")
        try:
            write_atomically(self.path, (_BOM * self._before.startswith(_BOM) + after).encode())
        except OSError as error:
            raise UsageError(f"cannot write {self._name}: {error.strerror}. It is unchanged.") from None

    def _read(self) -> str:
        try:
            return self.path.read_bytes().decode() if self.path.exists() else ""
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"cannot read {self._name}: {getattr(error, 'strerror', error)}") from None

    def _expected(self, tables: Sequence[Table]) -> str:
        data = copy.deepcopy(self._data)
        if not isinstance(data.setdefault("tool", {}), dict):
            raise UsageError(f"cannot add to {self._name}, since its `tool` is no table. Correct it first.")
        own = data["tool"].setdefault("tpulint", {"version": SETTINGS_VERSION})
        if added := [table.fields for table in tables if not table.is_draft]:
            own["targets"] = [*own.get("targets", ()), *added]
        return _canonical(data)

    def _edits(self, text: str, tables: Sequence[Table]) -> Iterator[str]:
        """New tables go in as text, since only that can hold drafts. An inline array or table takes tomlkit."""
        is_new = "tpulint" not in self._data.get("tool", {})
        added = f"\n[tool.tpulint]\nversion = {SETTINGS_VERSION}\n" * is_new + "".join(each.text() for each in tables)
        yield _inserted(text, added, _end_of_own_tables(text, self._data))
        with contextlib.suppress(TOMLKitError):
            inline = _with_inline_targets(text, [each for each in tables if not each.is_draft])
            remarks = (each.text() if each.is_draft else _notes_of(each) for each in tables)
            yield _inserted(inline, "".join(remarks), len(inline))


def _notes_of(table: Table) -> str:
    name = table.fields.get("name") or next(iter(table.fields.values()))
    return "".join(f"# {printable(f'{name}: {note}')}\n" for note in table.notes)


def _with_inline_targets(text: str, tables: Sequence[Table]) -> str:
    document: Any = tomlkit.parse(text)
    if "tpulint" not in document["tool"]:
        document["tool"]["tpulint"] = _inline({"version": SETTINGS_VERSION})
    own = document["tool"]["tpulint"]
    for table in tables:
        own.setdefault("targets", tomlkit.array()).append(_inline(table.fields))
    edited = tomlkit.dumps(document)
    return re.sub(r"\r?\n", "\r\n", edited) if "\n" not in text.replace("\r\n", "") and "\r\n" in text else edited


def _inline(fields: Mapping[str, object]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(fields)
    return table


def _end_of_own_tables(text: str, data: dict[str, Any]) -> int:
    """Before the first header that has all of tpulint's settings above it, and before that header's comments."""
    own, lines = data.get("tool", {}).get("tpulint"), text.split("\n")
    for header in (n for n, line in enumerate(lines) if own is not None and line.lstrip().startswith("[")):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            above = tomllib.loads("\n".join([*lines[:header], ""])).get("tool", {})
            if above.get("tpulint") == own:
                last = max(n for n in range(header) if lines[n].strip()[:1] not in ("", "#"))
                return len("\n".join(lines[: last + 1])) + 1
    return len(text)


def _inserted(text: str, added: str, at: int) -> str:
    added = ("\n" * (bool(added) and not text[:at].endswith("\n")) + added) if text else added.lstrip()
    return text[:at] + (added.replace("\n", "\r\n") if "\r\n" in text else added) + text[at:]


def _data_of(text: str) -> str | None:
    try:
        return _canonical(tomllib.loads(text))
    except tomllib.TOMLDecodeError:
        return None


def _canonical(data: dict[str, Any]) -> str:
    """As text, since `nan` equals nothing."""
    return json.dumps(data, sort_keys=True, default=str)
