"""Opens large data for reading only. SQLite and NumPy ask to write by default, for which it would be copied whole."""

import functools
import os
import sqlite3
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

_LARGEST_COPIED = 32 * 2**20


def _is_large(path: Any, since_ns: int) -> bool:
    """One that the job itself has written is a copy already."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.path.isfile(path):
        return False
    return os.path.getsize(path) > _LARGEST_COPIED and os.stat(path).st_ctime_ns <= since_ns


class _Cursor(sqlite3.Cursor):
    def _run(self, method: str, *args: Any) -> Any:
        try:
            return getattr(super(), method)(*args)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY:
                raise
        cast(_Reader, self.connection).reopen()
        return getattr(super(), method)(*args)

    execute = functools.partialmethod(_run, "execute")
    executemany = functools.partialmethod(_run, "executemany")
    executescript = functools.partialmethod(_run, "executescript")


class _Reader(sqlite3.Connection):
    """Opens its file again as the user asked, at the first write. A tracker's database grows large too."""

    asked: tuple[tuple[Any, ...], dict[str, Any]]

    def reopen(self) -> None:
        kept = self.row_factory, self.text_factory, self.isolation_level
        super().__init__(*self.asked[0], **self.asked[1])
        self.row_factory, self.text_factory, self.isolation_level = kept

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)

    def _run(self, method: str, *args: Any) -> Any:
        return getattr(self.cursor(), method)(*args)

    execute = functools.partialmethod(_run, "execute")
    executemany = functools.partialmethod(_run, "executemany")
    executescript = functools.partialmethod(_run, "executescript")


def spare_large_files(since_ns: int) -> None:
    connect, new_map = sqlite3.connect, np.memmap.__new__

    @functools.wraps(connect)
    def connect_to_read(database: Any, *args: Any, **options: Any) -> Any:
        path = os.fsdecode(database)
        if options.get("uri") and path.startswith("file:") and "mode" not in parse_qs(urlsplit(path).query):
            path = unquote(urlsplit(path).path)
        if not _is_large(path, since_ns) or "factory" in options:
            return connect(database, *args, **options)
        # With no log beside it, all the data is in the one file, and SQLite need make no lock files.
        address = f"{Path(path).absolute().as_uri()}?mode=ro&immutable={not os.path.exists(f'{path}-wal'):d}"
        options["uri"] = True
        reader = _Reader(address, *args, **options)
        reader.asked = (os.path.abspath(path), *args), options
        return reader

    def map_privately(kind: Any, filename: Any, dtype: Any = np.uint8, mode: Any = "r+", *args: Any, **kw: Any) -> Any:
        is_spared = mode in ("r+", "readwrite") and _is_large(filename, since_ns)
        return new_map(kind, filename, dtype, "c" if is_spared else mode, *args, **kw)

    sqlite3.connect = sqlite3.dbapi2.connect = connect_to_read
    np.memmap.__new__ = staticmethod(map_privately)  # type: ignore[method-assign, assignment]
