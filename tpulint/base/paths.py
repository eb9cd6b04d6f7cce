"""Matches paths against the patterns in the settings."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path, PurePath

from tpulint.base.errors import UsageError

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
    start, is_match = _compiled(base, pattern)
    if path.is_relative_to(start):
        return is_match(path.relative_to(start))
    return "/" not in pattern.rstrip("/") and is_match(path)


@functools.cache
def _compiled(base: Path, pattern: str) -> tuple[Path, Callable[[PurePath], bool]]:
    """The folder that the pattern starts from, and the test for a path below it."""
    # Imported late, to spare the cached runs of a project that has no patterns.
    from pathspec import PathSpec

    parts = Path(os.path.normpath(pattern)).parts
    outside = [part for part in parts if part in (os.pardir, Path(pattern).anchor)]
    line = "/".join(parts[len(outside) :])
    # As in ruff, and unlike git, `src/*.py` reaches into the folders below.
    line = re.sub(r"/\*(?!\*(/|$))", "/**/*", f"/{line}") if len(parts) > 1 else f"**/{line or '.'}"
    try:
        spec = PathSpec.from_lines("gitignore", [line])
    except (ValueError, re.error):
        raise UsageError(f"{pattern!r} is no valid pattern for paths. Write it as in a .gitignore file.") from None
    return Path(os.path.normpath(base.joinpath(*outside))), spec.match_file
