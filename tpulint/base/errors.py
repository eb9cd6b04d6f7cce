"""The error for input that tpulint cannot work with."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad arguments or settings. The message names the cause and the way out."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
