"""What a trace read, and the state that each such thing is in. The worker notes them, and the engine checks them."""

import hashlib
import os
import stat
from typing import Literal, NamedTuple

Kind = Literal["content", "stamp", "listing", "presence"]
_LARGEST_HASHED = 16 * 2**20


class Dependencies(NamedTuple):
    states: dict[tuple[Kind, str], str]
    variables: frozenset[str]
    """Of the environment."""


def state_of(kind: Kind, path: str) -> str:
    try:
        if kind == "listing":
            names = sorted(name for name in os.listdir(path) if name != "__pycache__")
            return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
        facts = os.stat(path)
        if kind == "presence" or not stat.S_ISREG(facts.st_mode):
            return str(stat.S_IFMT(facts.st_mode))
        if kind == "stamp" or facts.st_size > _LARGEST_HASHED:
            return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError) as error:
        return type(error).__name__
