"""What a result was worked out from, and the state that each such thing was in, so that the result can be kept."""

import hashlib
import os
import stat
from typing import Literal

from tpulint.base.git_queries import answer_to

Kind = Literal["content", "status", "stamp", "listing", "entries", "presence", "variable", "variables", "git"]
"""A status is the content and the times. Entries are a listing with each one's stamp. The last three are one
environment variable's value, the names of them all, and git's answer to a query."""
NOT_PATHS = ("variable", "variables", "git")
Dependencies = dict[tuple[Kind, str], str]
UNKNOWN = "changed"
"""A state that nothing is ever in, so a result with it is not used again."""
MISSING = FileNotFoundError.__name__
CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg")
SETTINGS_SUFFIXES = (".py", ".ipynb", *CONFIG_SUFFIXES)
_LARGEST_SETTINGS, _LARGEST_DATA = 16 * 2**20, 2**18
"""That is read to prove it unchanged. For a larger file, its size and times do."""
ANOTHER_PROCESS: tuple[Kind, str] = "presence", os.sep
"""Its state is unknown once a job has started one, since nothing tells what that reads."""


def state_of(kind: Kind, name: str) -> str:
    try:
        if kind == "variable":
            # A digest, since it may be a secret.
            return _digest(ascii(os.environ.get(name)))
        if kind == "variables":
            return _digest("=".join(sorted(os.environ)))
        if kind == "git":
            return _digest(answer_to(name))
        if kind in ("listing", "entries"):
            names = sorted(entry for entry in os.listdir(name) if entry != "__pycache__")
            stamps = (state_of("stamp", os.path.join(name, each)) for each in names if kind == "entries")
            return _digest("/".join([*names, *stamps]))
        link = os.readlink(name) if kind != "stamp" and os.path.islink(name) else ""
        return link + _file_state(kind, name)
    except (OSError, ValueError) as error:
        return type(error).__name__


def _file_state(kind: Kind, name: str) -> str:
    facts = os.stat(name)
    if kind == "presence" or not stat.S_ISREG(facts.st_mode):
        return str(stat.S_IFMT(facts.st_mode))
    stamp = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
    if kind == "stamp" or facts.st_size > (_LARGEST_SETTINGS if name.endswith(SETTINGS_SUFFIXES) else _LARGEST_DATA):
        return stamp
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() + stamp * (kind == "status")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def joined(first: Dependencies, second: Dependencies) -> Dependencies:
    """What the two saw in different states is unknown."""
    return first | {key: state if first.get(key, state) == state else UNKNOWN for key, state in second.items()}
