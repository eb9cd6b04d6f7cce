"""Keeps a file's traces for as long as nothing that they read changes. What goes wrong here only costs a trace."""

import contextlib
import hashlib
import os
import pickle
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpulint.dependencies import Dependencies, state_of
from tpulint.engine.atomic import write_atomically
from tpulint.messages import Job

_READ_ON_IMPORT = ("JAX", "XLA", "FLAX", "LIBTPU", "TPU_", "PYTHON", "EQX", "HAIKU", "TF_", "KERAS", "NPY")
"""The libraries read these variables before a job starts."""


def entry_for(folder: str, job: Job, interpreters: tuple[str, ...]) -> Path:
    environment = sorted(item for item in os.environ.items() if item[0].startswith(_READ_ON_IMPORT))
    key = replace(job, timeout=0), interpreters, environment, os.getcwd(), __file__
    return Path(folder, _digest(key) + ".traces")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _values(variables: frozenset[str]) -> str:
    """As a digest, since they may be secrets."""
    return _digest([(name, os.environ.get(name)) for name in sorted(variables)])


def load(entry: Path) -> Any:
    """None if it is missing, damaged or out of date."""
    with contextlib.suppress(Exception):
        # A pickle can run code, so only the user's own is read.
        if hasattr(os, "getuid") and entry.stat().st_uid != os.getuid():
            return None
        (states, variables), values, result = pickle.loads(zlib.decompress(entry.read_bytes()))
        if values == _values(variables) and all(state_of(*key) == state for key, state in states.items()):
            with contextlib.suppress(OSError):
                entry.touch()
            return pickle.loads(result)
    return None


def store(entry: Path, read: Dependencies, result: object) -> None:
    """The result is unpickled apart, once it is known that this tpulint wrote it."""
    data = pickle.dumps((tuple(read), _values(read.variables), pickle.dumps(result)))
    with contextlib.suppress(OSError):
        write_atomically(entry, zlib.compress(data, 1))
