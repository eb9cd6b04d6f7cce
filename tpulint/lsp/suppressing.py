"""Finds where a `# tpulint: ignore` comment can go, so that it silences a finding and changes no code."""

import re
from typing import NamedTuple

from tpulint.lsp.documents import split_lines
from tpulint.source.suppressions import Directive, Suppressions, read_directives

_LONGEST_STATEMENT = 200
_MUST_COME_FIRST = re.compile(r"#!|%%|\s*#.*coding[:=]")


class Insertion(NamedTuple):
    line: int
    column: int
    """Both count from 1."""
    text: str


def for_line(text: str, line: int, code: str) -> Insertion | None:
    """On the line itself, or the first of its statement that ends outside a string and with no backslash."""
    lines = _lines(text)
    directives = read_directives("\n".join(lines))
    if joining := _joining([each for each in directives if each.lines and line in each.lines], lines, code):
        return joining
    comment = f"  # tpulint: ignore[{code}]"
    for number in range(line, min(len(lines), line + _LONGEST_STATEMENT) + 1):
        old = lines[number - 1].rstrip()
        edited = "\n".join([*lines[: number - 1], old + comment, *lines[number:]])
        if not old.endswith("\\") and Suppressions(read_directives(edited)).silences(code, line):
            return Insertion(number, len(old) + 1, comment)
    return None


def for_file(text: str, code: str) -> Insertion:
    lines = _lines(text)
    if joining := _joining([each for each in read_directives("\n".join(lines)) if each.lines is None], lines, code):
        return joining
    after = max((number for number, line in enumerate(lines[:2], 1) if _MUST_COME_FIRST.match(line)), default=0)
    newline = re.search(r"\r\n|\r|\n", text)
    return Insertion(after + 1, 1, f"# tpulint: ignore-file[{code}]{newline[0] if newline else chr(10)}")


def _lines(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in split_lines(text.removeprefix("\ufeff"))]


def _joining(directives: list[Directive], lines: list[str], code: str) -> Insertion | None:
    """Into the brackets of a comment that is there already."""
    for directive in (each for each in directives if any(each.codes)):
        through = lines[directive.line - 1].encode(errors="replace")[: directive.end_column].decode(errors="ignore")
        return Insertion(directive.line, len(through), f", {code}")
    return None
