"""The only way in which rules look at the disk, so that their findings can be kept until what they saw changes."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from tpulint.base.dependencies import Dependencies, Kind, state_of

_NOTED: ContextVar[Dependencies | None] = ContextVar("noted", default=None)


@contextlib.contextmanager
def noting(read: Dependencies) -> Iterator[None]:
    token = _NOTED.set(read)
    try:
        yield
    finally:
        _NOTED.reset(token)


def _note(kind: Kind, path: str | Path) -> None:
    """Just before the look itself, so that an edit in between spoils the entry and is not missed."""
    read = _NOTED.get()
    if read is not None and (key := (kind, os.path.abspath(path))) not in read:
        read[key] = state_of(*key)


def read_bytes(path: str | Path, most: int) -> bytes | None:
    """None if it holds more than `most`. Raises OSError."""
    _note("content", path)
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device may never end.
        raise OSError(0, "it is not a regular file")
    with open(path, "rb") as file:
        return file.read() if os.fstat(file.fileno()).st_size <= most else None


def is_file(path: str | Path) -> bool:
    _note("presence", path)
    return os.path.isfile(path)


def exists(path: str | Path) -> bool:
    _note("presence", path)
    return os.path.exists(path)


def listing(folder: str | Path) -> list[str]:
    """In order. Empty for what is no folder."""
    _note("listing", folder)
    try:
        return sorted(name for name in os.listdir(folder) if name != "__pycache__")
    except OSError:
        return []
