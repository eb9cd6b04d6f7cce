"""Matches paths against the patterns in the settings."""

import fnmatch
import os
from pathlib import Path


def matches(path: Path, base: Path, pattern: str) -> bool:
    """A pattern is for the name of the file or of a folder that holds it, or for a path from `base`."""
    pattern = os.path.normpath(pattern)
    for part in (path, *path.parents):
        if part == base:
            break
        if fnmatch.fnmatch(part.name, pattern.removeprefix("**/")) or fnmatch.fnmatch(str(part), str(base / pattern)):
            return True
    return False
