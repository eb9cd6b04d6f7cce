"""A call's time and peak memory by source line, as plain data by which two revisions can be compared."""

from typing import NamedTuple

Line = tuple[str, int]
"""A file's real path, and a line of it. A notebook's lines count through all its code cells."""


class Item(NamedTuple):
    """Like kernels with one call chain, or like arrays that it makes and the peak holds."""

    line: Line
    """Where to report it."""
    chain: tuple[Line, ...]
    """Innermost first."""
    module: str
    operation: str
    arrays: tuple[str, ...]
    """Such as `bf16[8,128]`."""
    fused: tuple[Line, ...] = ()
    """The lines of the other ops in its kernels."""
    seconds: float = 0.0
    peak_bytes: int = 0


class Itemised(NamedTuple):
    anchor: Line
    declaration: str
    """The call or the command, as the user gave it, and the chip."""
    files: frozenset[str] | None
    """Those of the project that its trace read, if that is known."""
    inputs: tuple[tuple[int, ...], ...] = ()
    """The shapes of its arguments, over all devices."""
    structure: str = ""
    """A digest of its ops and their dtypes, without the sizes."""
    items: tuple[Item, ...] = ()
    """They add up to the call's time and to its estimated peak."""
