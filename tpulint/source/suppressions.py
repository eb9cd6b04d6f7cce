"""Reads `# tpulint: ignore[...]` and `# tpulint: ignore-file[...]` comments."""

import contextlib
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_DIRECTIVE = re.compile(r"#\s*tpulint:\s*ignore(-file)?(?:\s*\[([^\]]*)\]|(?![\w\[-])(?!\s*\[))")
_BLANK = (tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class Directive(NamedTuple):
    codes: tuple[str, ...]
    """Or their prefixes. A comment with no brackets has the empty prefix."""
    lines: range | None
    """Those that it covers. None for the whole file."""
    line: int
    column: int
    end_column: int
    """As UTF-8 offsets."""


class Suppressions:
    def __init__(self, directives: Iterable[Directive]) -> None:
        self.whole_file: set[str] = set()
        self.by_line: dict[int, set[str]] = defaultdict(set)
        for directive in directives:
            self.whole_file.update(directive.codes if directive.lines is None else ())
            for line in directive.lines or ():
                self.by_line[line].update(directive.codes)

    def silences(self, code: str, line: int) -> bool:
        return code.startswith((*self.whole_file, *self.by_line.get(line, ())))


def read_directives(text: str) -> list[Directive]:
    """A comment covers the statement that it stands in, or the next one if it has a line to itself."""
    found: list[Directive] = []
    pending: list[Directive] = []
    first_line = None
    # A file with a syntax error keeps the comments before it.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline) if "tpulint" in text else ():
            if token.type == tokenize.COMMENT:
                line, start = token.start
                for match in _DIRECTIVE.finditer(token.string):
                    codes = ("",) if match[2] is None else tuple(re.findall(r"[^\s,]+", match[2].upper()))
                    columns = (len(token.line[: start + at].encode(errors="replace")) for at in match.span())
                    (found if match[1] else pending).append(Directive(codes, None, line, *columns))
            elif token.type == tokenize.NEWLINE:
                lines = range(first_line or token.start[0], token.start[0] + 1)
                found += [directive._replace(lines=lines) for directive in pending]
                pending, first_line = [], None
            elif token.type not in _BLANK and first_line is None:
                first_line = token.start[0]
    return found
