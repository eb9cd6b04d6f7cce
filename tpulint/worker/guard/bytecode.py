"""Carries the bytecode of libraries out past the guard. Where uv installed them, each job would compile them anew."""

import contextlib
import os
import pickle
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path

_FILE = "bytecode"


def set_aside(scratch: Path, is_library: Callable[[str], bool]) -> None:
    def keep(loader: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0) -> None:
        if is_library(loader.path):
            with contextlib.suppress(OSError), open(scratch / _FILE, "ab", buffering=0) as file:
                file.write(pickle.dumps((loader.path, path, data)))

    SourceFileLoader.set_data = keep  # type: ignore[method-assign, assignment]


def put_in_place(scratch: Path) -> None:
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), open(scratch / _FILE, "rb") as file:
        while True:
            source, path, data = pickle.load(file)
            # The job may have installed the library itself, in its scratch copy.
            if os.path.exists(source):
                SourceFileLoader("", source).set_data(path, data)
