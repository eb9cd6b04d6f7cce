"""What a result was worked out from, and the state that each such thing was in, so that the result can be kept."""

import hashlib
import os
import stat
from typing import Literal

Kind = Literal["content", "stamp", "listing", "presence", "variable", "variables"]
"""The last two are one environment variable's value, and the names of them all."""
Dependencies = dict[tuple[Kind, str], str]
_LARGEST_HASHED = 16 * 2**20


def state_of(kind: Kind, name: str) -> str:
    try:
        if kind == "variable":
            # A digest, since it may be a secret.
            return _digest(ascii(os.environ.get(name)))
        if kind == "variables":
            return _digest("=".join(sorted(os.environ)))
        if kind == "listing":
            return _digest("/".join(sorted(entry for entry in os.listdir(name) if entry != "__pycache__")))
        facts = os.stat(name)
        if kind == "presence" or not stat.S_ISREG(facts.st_mode):
            return str(stat.S_IFMT(facts.st_mode))
        if kind == "stamp" or facts.st_size > _LARGEST_HASHED:
            return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        with open(name, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError) as error:
        return type(error).__name__


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def joined(first: Dependencies, second: Dependencies) -> Dependencies:
    """What the two saw in different states gets one that nothing is ever in, so the result is not used again."""
    return first | {key: state if first.get(key, state) == state else "changed" for key, state in second.items()}
