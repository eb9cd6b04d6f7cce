"""Opens large data for reading only. SQLite and NumPy ask to write by default, for which it would be copied whole."""

import functools
import os
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

_LARGEST_COPIED = 32 * 2**20


def _is_large(path: Any, since_ns: int) -> bool:
    """One that the job itself has written is a copy already."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.path.isfile(path):
        return False
    return os.path.getsize(path) > _LARGEST_COPIED and os.stat(path).st_ctime_ns <= since_ns


def spare_large_files(since_ns: int) -> None:
    connect, new_map = sqlite3.connect, np.memmap.__new__

    @functools.wraps(connect)
    def connect_to_read(database: Any, *args: Any, **options: Any) -> Any:
        path = os.fsdecode(database)
        if options.get("uri") and path.startswith("file:") and "mode" not in parse_qs(urlsplit(path).query):
            path = unquote(urlsplit(path).path)
        if _is_large(path, since_ns):
            # With no log beside it, all the data is in the one file, and SQLite need make no lock files.
            is_whole = not os.path.exists(f"{path}-wal")
            database, options["uri"] = f"{Path(path).absolute().as_uri()}?mode=ro&immutable={is_whole:d}", True
        return connect(database, *args, **options)

    def map_privately(kind: Any, filename: Any, dtype: Any = np.uint8, mode: Any = "r+", *args: Any, **kw: Any) -> Any:
        is_spared = mode in ("r+", "readwrite") and _is_large(filename, since_ns)
        return new_map(kind, filename, dtype, "c" if is_spared else mode, *args, **kw)

    sqlite3.connect = sqlite3.dbapi2.connect = connect_to_read
    np.memmap.__new__ = staticmethod(map_privately)  # type: ignore[method-assign, assignment]
