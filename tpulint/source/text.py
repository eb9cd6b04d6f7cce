"""Reads a Python file or a notebook as Python source."""

import ast
import bisect
import functools
import io
import json
import linecache
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tpulint.source import disk
from tpulint.source.magics import foreign_magic, may_hold_python, without_magics

SUBSTITUTES: dict[str, bytes] = {}
"""By real path, what a worker reads in place of a file, to try an edit."""
_MOST_MIB, _MOST_NOTEBOOK_MIB, _MOST_LEVELS = 8, 256, 1000
_TOO_DEEP = f"the code is nested more than {_MOST_LEVELS:,} levels deep, which is tpulint's limit"
_LEAVES = {str, bytes, int, float, complex, bool, type(None), type(...), ast.Load, ast.Store}
_TREES_KEPT = 32
# Syntax that later Pythons added, by the version that added it.
_NEWER_SYNTAX = {
    (3, 12): r"""^\s*(type\s+\w+.*=|(async\s+)?(def|class)\s+\w+\s*\[)|\bf(["']).*\{[^}]*\4""",
    (3, 13): r"^\s*(type|def|class)\s+\w+\s*\[[^\]]*=",
    (3, 14): r"""\bt["']|^\s*except\s+[\w.]+\s*,""",
}


class Unreadable(Exception):
    def __init__(self, reason: str, line: int = 1, column: int = 1) -> None:
        super().__init__(reason)
        self.line, self.column = line, column


class SkippedCell(NamedTuple):
    """One that may hold Python. Its place is in the joined text."""

    line: int
    column: int
    reason: str
    is_broken: bool


@dataclass(frozen=True)
class SourceText:
    text: str
    cells: tuple[tuple[int, int], ...] = ()
    """For a notebook, whose code cells are joined: each one's first line, and its number among all the cells."""
    written: tuple[str, ...] = ()
    """A notebook's lines as they were written, with their magics."""
    skipped: tuple[SkippedCell, ...] = ()

    @functools.cached_property
    def lines(self) -> list[str]:
        # Not `splitlines`, which also cuts at form feeds and other marks that Python does not count.
        return self.text.split("\n")

    @functools.cached_property
    def original(self) -> str:
        """With a notebook's magics and its skipped cells."""
        return "\n".join(self.written) or self.text

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def as_written(self, number: int) -> str:
        return self.written[number - 1] if 0 < number <= len(self.written) else self.line(number)

    def in_cell(self, line: int) -> tuple[int | None, int]:
        """The cell that holds a line of the joined text, and the line's number there."""
        if not self.cells:
            return None, line
        first, cell = self.cells[max(0, bisect.bisect_right(self.cells, (line, sys.maxsize)) - 1)]
        return cell, line - first + 1

    def joined_line(self, cell: int | None, line: int) -> int:
        return next((first + line - 1 for first, number in self.cells if number == cell), line)

    def parse(self) -> ast.Module:
        """The tree is shared, so it must not be changed."""
        return _shared_tree(self)

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """All of the tree's, each before those inside it. Empty if the text cannot be parsed."""
        try:
            return list(ast.walk(self.parse()))
        except Unreadable:
            return []

    def own_tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except SyntaxError as error:
            line = error.lineno or 1
            raise Unreadable(f"syntax error: {error.msg}{self._newer_syntax(line)}", line, error.offset or 1) from None
        except ValueError as error:
            raise Unreadable(f"Python cannot parse it: {error}") from None
        except (RecursionError, MemoryError):
            raise Unreadable(_TOO_DEEP) from None

    def _newer_syntax(self, line: int) -> str:
        for version, pattern in reversed(_NEWER_SYNTAX.items()):
            if sys.version_info < version and re.search(pattern, self.line(line)):
                needed, running = (".".join(map(str, v[:2])) for v in (version, sys.version_info))
                return f". This looks like syntax from Python {needed}, which is newer than tpulint's Python {running}"
        return ""


@functools.lru_cache(_TREES_KEPT)
def _shared_tree(source: SourceText) -> ast.Module:
    """Its depth has one limit, since Python's own varies with the version."""
    tree = source.own_tree()
    level: list[Any] = [tree]
    for _ in range(_MOST_LEVELS):
        parts = [part for node in level for part in vars(node).values() if type(part) not in _LEAVES]
        level = [n for part in parts for n in (part if type(part) is list else (part,)) if type(n) not in _LEAVES]
        if not level:
            return tree
    raise Unreadable(_TOO_DEEP, next((node.lineno for node in level if hasattr(node, "lineno")), 1))


def read_source(path: Path, substitutes: Mapping[str, bytes] = SUBSTITUTES) -> SourceText:
    # A notebook is mostly its outputs.
    most_mib = _MOST_NOTEBOOK_MIB if path.suffix == ".ipynb" else _MOST_MIB
    try:
        data = substitutes.get(os.path.realpath(path)) if substitutes else None
        data = disk.read_bytes(path, most_mib * 2**20) if data is None else data
    except OSError as error:
        raise Unreadable(f"cannot read the file: {error.strerror}") from None
    if data is None:
        raise Unreadable(f"the file is larger than {most_mib} MiB, which is tpulint's limit")
    if path.suffix == ".ipynb":
        return _notebook(data)
    try:
        return SourceText(decoded(data))
    except (SyntaxError, UnicodeDecodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Unreadable(
            "the file is not UTF-8, and has no valid `# coding:` line that says what it is", line
        ) from None


def read_or_empty(path: str, substitutes: Mapping[str, bytes] = SUBSTITUTES) -> SourceText:
    try:
        return read_source(Path(path), substitutes)
    except Unreadable:
        # A running notebook keeps its cells only there.
        return SourceText("" if os.path.exists(path) else "".join(linecache.getlines(path)))


def decoded(data: bytes) -> str:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).readline)
    return _unix_lines(data.decode(encoding))


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _notebook(data: bytes) -> SourceText:
    try:
        notebook = json.loads(data)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        sources = {
            number: _unix_lines("".join(cell["source"]))
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code" and "python" in language.lower()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(f"the file is not a Jupyter notebook of format 4 ({type(error).__name__}: {error})") from None
    if sum(map(len, sources.values())) > _MOST_MIB * 2**20:
        raise Unreadable(f"its code is larger than {_MOST_MIB} MiB, which is tpulint's limit")
    lines: list[str] = []
    written: list[str] = []
    cells, skipped = [], []
    for number, source in sources.items():
        cells.append((len(lines) + 1, number))
        code, skip = _cell(source)
        skipped += [skip._replace(line=len(lines) + skip.line)] if skip else []
        lines += code
        written += source.split("\n")
    return SourceText("\n".join(lines) + "\n", tuple(cells), tuple(written), tuple(skipped))


def _cell(source: str) -> tuple[list[str], SkippedCell | None]:
    """Its lines as Python. Jupyter runs each cell by itself, so one that cannot be read spoils no other."""
    lines = source.split("\n")
    blank = [""] * len(lines)
    if foreign := foreign_magic(lines):
        index, magic = foreign
        reason = f"tpulint does not know how `%%{magic.partition(' ')[0]}` runs it"
        return blank, SkippedCell(index + 1, 1, reason, False) if may_hold_python(magic) else None
    if _error_in(lines) and (error := _error_in(lines := without_magics(lines))):
        return blank, SkippedCell(min(error.line, len(lines)), error.column, str(error), True)
    return lines, None


def _error_in(lines: list[str]) -> Unreadable | None:
    try:
        SourceText("\n".join(lines)).own_tree()
    except Unreadable as error:
        return error
    return None
