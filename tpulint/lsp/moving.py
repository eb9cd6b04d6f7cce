"""Carries a place from one version of a file to another, so that findings follow the lines as the user types."""

import difflib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tpulint.diagnostics.findings import Finding, Related
from tpulint.source.span import Span
from tpulint.source.text import SourceText, read_or_empty

Texts = Mapping[str, SourceText]
"""By real path."""
_EDITED = " (found before this line was edited)"


class Moved(NamedTuple):
    line: int
    is_deleted: bool = False


def saved_texts(paths: Iterable[str]) -> dict[str, SourceText]:
    return {real: read_or_empty(real) for real in set(map(os.path.realpath, set(paths)))}


@functools.lru_cache(64)
def line_map(old: SourceText, new: SourceText) -> dict[int, Moved]:
    """For each old line, the new one. In a notebook these are lines of the joined cells."""
    # A line is still itself with another indent, or with a comment after it.
    before, after = ([line.partition("  #")[0].strip() for line in each.original.split("\n")] for each in (old, new))
    lines = {}
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        for offset in range(end - start):
            line = min(new_start + offset, max(new_start, new_end - 1), len(after) - 1)
            lines[start + offset + 1] = Moved(line + 1, kind == "delete")
    return lines


def same_line(number: int, old: SourceText, new: SourceText) -> int | None:
    """None if its code was edited."""
    if old == new:
        return number
    moved = line_map(old, new).get(number)
    is_same = moved and not moved.is_deleted and _code(old, number).strip() == _code(new, moved.line).strip()
    return moved.line if moved and is_same else None


def moved_findings(findings: Iterable[Finding], texts: Texts, now: Callable[[str], SourceText]) -> Iterator[Finding]:
    """One whose line is gone goes too, unless it tells of what was not checked."""

    def move(span: Span) -> tuple[Span, str]:
        real = os.path.realpath(span.path)
        return _moved(span, texts[real], now(real)) if real in texts else (span, "same")

    for finding in findings:
        span, fate = move(finding.span)
        is_gap = finding.code in ("TPU001", "TPU002", "TPU004", "TPU005")
        if fate != "deleted" or is_gap:
            related = ((*move(each.span), each.message) for each in finding.related)
            yield replace(
                finding,
                span=span,
                message=finding.message
                + _EDITED * (fate == "edited" and not is_gap and _EDITED not in finding.message),
                related=tuple(Related(place, text) for place, its_fate, text in related if its_fate != "deleted"),
            )


def _code(source: SourceText, number: int) -> str:
    return source.as_written(number).partition("  #")[0]


def _moved(span: Span, old: SourceText, new: SourceText) -> tuple[Span, str]:
    if old == new:
        return span, "same"
    first, last = (old.joined_line(span.cell, line) for line in (span.line, span.end_line))
    start, end = same_line(first, old, new), same_line(last, old, new)
    moved = line_map(old, new).get(first, Moved(1, is_deleted=True))
    cell, line = new.in_cell(moved.line)
    text = new.as_written(moved.line)
    if start and end:
        column = span.column + _indent(text) - _indent(old.as_written(first))
        end_column = span.end_column + _indent(new.as_written(end)) - _indent(old.as_written(last))
        return Span(span.path, line, max(1, column), line + end - start, max(1, end_column), cell), "same"
    fate = "same" if start else "deleted" if moved.is_deleted else "edited"
    return Span(span.path, line, _indent(text) + 1, line, len(text.rstrip()) + 1, cell), fate


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
