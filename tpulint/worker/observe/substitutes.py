"""Makes Python run a job's substitutes, the files that were edited in memory, in place of those on disk."""

import builtins
import functools
import io
import linecache
import os
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import IO, Any

from tpulint.source.text import SUBSTITUTES, read_source


def _substitute(path: str) -> bytes | None:
    data = SUBSTITUTES.get(os.path.realpath(path))
    if data is not None:
        # So that `inspect` finds the edited lines. With no time, the entry is never checked against the disk.
        linecache.cache[path] = (len(data), None, [f"{line}\n" for line in read_source(Path(path)).lines], path)
    return data


def _open_substitutes() -> None:
    """For config files, which every config system opens in its own way, but through `open`."""
    real_open, copies = io.open, {}
    for path, data in SUBSTITUTES.items():
        with tempfile.NamedTemporaryFile(delete=False) as copy:
            copy.write(data)
        copies[path] = copy.name

    def open_either(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | bytes | os.PathLike) and not set(mode) & set("wax+"):
            file = copies.get(os.path.realpath(os.fsdecode(file)), file)
        return real_open(file, mode, *args, **kwargs)

    # Like the function that it replaces, a partial is not bound when a class holds it.
    builtins.open = io.open = functools.update_wrapper(functools.partial(open_either), real_open)


def run_substitutes() -> None:
    _open_substitutes()
    get_code, open_code = SourceFileLoader.get_code, io.open_code

    def get_module_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        # Not `get_data`, which a valid `.pyc` of the file on disk would bypass.
        data = _substitute(loader.path)
        return get_code(loader, name) if data is None else loader.source_to_code(data, loader.path)

    def open_script(path: str) -> IO[bytes]:
        data = _substitute(path)
        return open_code(path) if data is None else io.BytesIO(data)

    SourceFileLoader.get_code, io.open_code = get_module_code, open_script  # type: ignore[method-assign, assignment]
    # To rewrite assertions, pytest would read test modules from the disk itself.
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --assert=plain"
