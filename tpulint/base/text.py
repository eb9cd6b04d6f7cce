"""Keeps the user's text as text."""

import re

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes the characters that would move the cursor, reorder the text or start a new line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
