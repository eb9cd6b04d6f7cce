"""The source files that a report points into, each read once."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.ir.program import Frame
from tpulint.source.span import Span
from tpulint.source.suppressions import Directive, Suppressions, read_directives
from tpulint.source.text import SourceText, read_or_empty, read_source


class Sources:
    def __init__(self, substitutes: Mapping[str, bytes] = {}) -> None:
        self._substitutes = substitutes
        self._texts: dict[str, SourceText] = {}
        self._directives: dict[str, list[Directive]] = {}
        self._suppressions: dict[str, Suppressions] = {}
        self._only: dict[str, list[Directive]] = {}

    def text(self, path: str) -> SourceText:
        if path not in self._texts:
            self._texts[path] = read_or_empty(path, self._substitutes)
        return self._texts[path]

    def read(self, path: Path) -> SourceText:
        """Unlike `text`, it raises Unreadable."""
        return read_source(path, self._substitutes)

    @property
    def texts(self) -> Mapping[str, SourceText]:
        """All that have been asked for."""
        return self._texts

    def line(self, span: Span) -> str:
        source = self.text(span.path)
        return source.as_written(source.joined_line(span.cell, span.line))

    def span(self, frame: Frame) -> Span:
        """A frame with no columns covers its line's code."""
        source = self.text(frame.path)
        end = frame.end_line or frame.line
        first, last = source.line(frame.line), source.line(end)
        column = _characters(first, frame.column, len(first) - len(first.lstrip()))
        end_column = _characters(last, frame.end_column, len(last.rstrip()))
        cell, line = source.in_cell(frame.line)
        return Span(display_path(frame.path), line, column + 1, line + end - frame.line, end_column + 1, cell)

    def directives(self, path: str) -> list[Directive]:
        if path not in self._directives:
            self._directives[path] = read_directives(self.text(path).text)
        return self._directives[path]

    def with_only(self, path: str, directive: Directive | None) -> "Sources":
        """As if that file had no other suppression."""
        other = copy.copy(self)
        other._suppressions, other._only = {}, {os.path.realpath(path): [directive] if directive else []}
        return other

    @property
    def consulted(self) -> list[str]:
        """The files whose comments were asked about."""
        return list(self._suppressions)

    def silences(self, code: str, path: str, line: int, cell: int | None = None) -> bool:
        if path not in self._suppressions:
            self._suppressions[path] = Suppressions(self._only.get(os.path.realpath(path), self.directives(path)))
        return self._suppressions[path].silences(code, self.text(path).joined_line(cell, line))


def _characters(line: str, offset: int | None, default: int) -> int:
    if offset is None:
        return default
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore")) if line else offset
