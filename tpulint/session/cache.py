"""Keeps traces and findings for as long as nothing that they read changes. What goes wrong here only costs time."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_dir

from tpulint.base.atomic import write_atomically
from tpulint.base.dependencies import Dependencies, Kind, state_of
from tpulint.compiler.cache import SUFFIX as COMPILER_SUFFIX
from tpulint.session.settings import Settings

_READ_ON_IMPORT = ("JAX", "XLA", "FLAX", "LIBTPU", "TPU_", "PYTHON", "EQX", "HAIKU", "TF_", "KERAS", "NPY", "LD_")
"""The interpreter and the libraries read these variables before a job starts."""
_SUFFIX = ".traces"
_DAY = 24 * 3600


def cache_folder(settings: Settings) -> str | None:
    """Outside the project, so that a checkout stays clean and may be read-only."""
    folder = os.path.abspath(os.environ.get("TPULINT_CACHE_DIR") or user_cache_dir("tpulint", appauthor=False))
    return None if settings.no_cache else tidied(folder)


def tidied(folder: str) -> str:
    """Makes the folder and, once a day, removes the entries that no run has used for a month."""
    with contextlib.suppress(OSError):
        mark = Path(folder, ".tidied")
        if not mark.exists() or mark.stat().st_mtime < time.time() - _DAY:
            os.makedirs(folder, exist_ok=True)
            mark.touch()
            for entry in Path(folder).iterdir():
                is_ours = entry.name.endswith((_SUFFIX, COMPILER_SUFFIX)) or entry.name.startswith(".tpulint-")
                if is_ours and entry.stat().st_mtime < time.time() - 30 * _DAY:
                    entry.unlink()
    return folder


def entry_for(folder: str, *inputs: object) -> Path:
    environment = sorted((name, os.environ[name]) for name in os.environ if name.startswith(_READ_ON_IMPORT))
    guard = os.environ.get("TPULINT_GUARD")
    return Path(folder, _digest((inputs, environment, guard, os.getcwd(), _this_tpulint())) + _SUFFIX)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


@functools.cache
def _this_tpulint() -> str:
    """By its files and not its version, which a checkout or a git install does not change."""
    folders = os.walk(Path(__file__).parents[1])
    files = sorted(os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py"))
    return _digest([sys.version, *((file, state_of("stamp", file)) for file in files)])


def _open(entry: Path) -> tuple[Dependencies, bytes] | None:
    with contextlib.suppress(Exception):
        # A pickle can run code, so only the user's own is read.
        if not hasattr(os, "getuid") or entry.stat().st_uid == os.getuid():
            read, result = pickle.loads(zlib.decompress(entry.read_bytes()))
            return read, result
    return None


def load(entry: Path, state_now: Callable[[Kind, str], str] = state_of) -> tuple[Any, Dependencies] | None:
    """None if it is missing, damaged or out of date."""
    if (kept := _open(entry)) and all(state_now(*key) == state for key, state in kept[0].items()):
        with contextlib.suppress(OSError):
            os.utime(entry)
        with contextlib.suppress(Exception):
            return pickle.loads(kept[1]), kept[0]
    return None


def inputs_of(entry: Path | None) -> Dependencies | None:
    """Whether or not it is out of date."""
    return kept[0] if entry and (kept := _open(entry)) else None


def store(entry: Path, read: Dependencies, result: object) -> None:
    """The result is pickled apart, so that a stale one is never unpacked."""
    with contextlib.suppress(OSError):
        write_atomically(entry, zlib.compress(pickle.dumps((read, pickle.dumps(result))), 1), durable=False)
