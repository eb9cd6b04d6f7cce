"""The limits that the settings put on a target."""

from typing import NamedTuple


class Budget(NamedTuple):
    seconds: float | None = None
    peak_gib: float | None = None
    mfu: float | None = None
    """The least, where the others are the most."""
