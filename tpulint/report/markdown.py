"""The report as Markdown, for a comment or a step summary. The user's text can make no link, mention or markup."""

import re
from collections.abc import Iterable, Sequence

from tpulint.base.text import printable
from tpulint.base.units import duration, memory, percent, plural
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.report import Report
from tpulint.report.concise import one_line

_MOST_ROWS, _LONGEST_CODE, _LONGEST_TEXT = 20, 120, 1000
# An underscore inside a word is no emphasis.
_MARKUP = re.compile(r"[<>&|`*\[\]\\~@#$!]|(?<![^\W_])_|_(?![^\W_])")
# GitHub finds mentions, references, emoji and bare links after it has decoded the entities.
_LIVE = re.compile(r"[@#](?=\w)|:(?=//|\w+:)|(?<=\bwww)\.")


def plain(text: str) -> str:
    return _escaped(_LIVE.sub("\\g<0>\u200b", _cut(text, _LONGEST_TEXT)))


def code(text: str) -> str:
    text = _cut(text.strip(), _LONGEST_CODE)
    is_risky = re.search(r"[<>`|\\@]|\]\(|://", printable(text))
    return f"<code>{_escaped(text).replace('://', '&#58;//')}</code>" if is_risky else text and f"`{text}`"


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", printable(text))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def table(head: Sequence[str], rows: Iterable[Sequence[str]], noun: str) -> str:
    """The cells are Markdown already. A comment has room for only so many rows."""
    every = list(rows)
    lines = [f"| {' | '.join(row)} |" for row in (head, *every[:_MOST_ROWS])]
    rest = f"\n\nAnd {plural(len(every) - _MOST_ROWS, f'more {noun}')}." * (len(every) > _MOST_ROWS)
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) + rest if every else ""


def findings_table(findings: Iterable[Finding]) -> str:
    rows = ((f.severity, f.code, code(f.span.without_column), plain(one_line(f))) for f in findings)
    return table(("Level", "Rule", "Place", "Finding"), rows, "finding")


def document(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_text(report: Report) -> str:
    rows = (
        (code(t.name), code(t.path), duration(t.seconds or 0), percent(t.mfu or 0), memory(t.peak_bytes or 0))
        for t in report.targets
        if t.status == "traced"
    )
    return document(
        "## tpulint",
        plain(report.closing_line()),
        *(f"Not checked: {plain(problem)}" for problem in report.problems),
        findings_table(report.findings),
        table(("Target", "File", "Step", "MFU", "Peak"), rows, "target"),
    )
