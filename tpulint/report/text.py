"""Keeps the user's text as text."""

import os
import re
from pathlib import Path

from tpulint.findings import Finding, Span

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes the characters that would move the cursor, reorder the text or start a new line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def line_text(span: Span) -> str:
    """Its place, without the column."""
    return str(span).rpartition(":")[0]


def in_full(finding: Finding) -> str:
    """For the formats that have one field for all its words."""
    parts = (finding.message, finding.detail and f"Cost: {finding.detail}", finding.help and f"Help: {finding.help}")
    return printable(". ".join(filter(None, parts)))


def in_repository(path: str) -> str:
    """From the root of the repository that holds the current folder, as CI services want it."""
    here, absolute = Path.cwd(), Path(os.path.abspath(path))
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return (absolute.relative_to(root) if absolute.is_relative_to(root) else absolute).as_posix()
