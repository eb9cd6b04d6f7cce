"""Reads `# tpulint: ignore[...]` and `# tpulint: ignore-file[...]` comments."""

import contextlib
import io
import re
import tokenize
from collections import defaultdict
from dataclasses import dataclass, field

_DIRECTIVE = re.compile(r"#\s*tpulint:\s*ignore(-file)?(?:\s*\[([^\]]*)\]|(?![\w\[-])(?!\s*\[))")
_BLANK = (tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


@dataclass
class Suppressions:
    """Each holds codes or their prefixes. A comment with no brackets holds the empty prefix."""

    whole_file: set[str] = field(default_factory=set)
    by_line: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))

    def silences(self, code: str, line: int) -> bool:
        return code.startswith((*self.whole_file, *self.by_line.get(line, ())))


def read_suppressions(text: str) -> Suppressions:
    """A comment covers the statement that it stands in, or the next one if it has a line to itself."""
    found = Suppressions()
    if "tpulint" not in text:
        return found
    pending: set[str] = set()
    first_line = None
    # A file with a syntax error keeps the comments before it.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                for directive in _DIRECTIVE.finditer(token.string):
                    codes = {""} if directive[2] is None else set(re.findall(r"[^\s,]+", directive[2].upper()))
                    (found.whole_file if directive[1] else pending).update(codes)
            elif token.type == tokenize.NEWLINE:
                if pending:
                    for line in range(first_line or token.start[0], token.start[0] + 1):
                        found.by_line[line] |= pending
                pending, first_line = set(), None
            elif token.type not in _BLANK and first_line is None:
                first_line = token.start[0]
    return found
