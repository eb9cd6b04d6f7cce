"""Matches paths against the patterns in the settings."""

import fnmatch
import os
from pathlib import Path

CHECKOUT_VARIABLE = "TPULINT_BASE_CHECKOUT"
"""Tells the workers that trace a diff's base where the working tree and the base's checkout are, as a JSON pair."""


def display_path(path: str | Path) -> str:
    """Relative to the current folder for a file below it, else absolute."""
    if str(path).startswith("<"):
        return str(path)
    for absolute in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        if absolute.is_relative_to(Path.cwd()):
            return absolute.relative_to(Path.cwd()).as_posix()
    return Path(os.path.abspath(path)).as_posix()


def matches(path: Path, base: Path, pattern: str) -> bool:
    """A pattern is for the name of the file or of a folder that holds it, or for a path from `base`."""
    pattern = os.path.normpath(pattern)
    for part in (path, *path.parents):
        if part == base:
            break
        if fnmatch.fnmatch(part.name, pattern.removeprefix("**/")) or fnmatch.fnmatch(str(part), str(base / pattern)):
            return True
    return False
