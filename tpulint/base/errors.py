"""The error for input that tpulint cannot work with, and the words for a fault of its own."""

import difflib
import os
import traceback
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad arguments or settings. The message names the cause and the way out."""


def own_fault(error: Exception) -> str:
    if os.environ.get("TPULINT_DEBUG"):
        traceback.print_exception(error)
    cause = (str(error).strip().splitlines() or [""])[-1]
    return f"a fault in tpulint ({type(error).__name__}: {cause}). TPULINT_DEBUG=1 shows where, for a bug report."


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
