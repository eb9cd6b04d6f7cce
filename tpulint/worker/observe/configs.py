"""Notes the config files that a script reads, whatever its config system, since its sizes may be set there."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tpulint.base.dependencies import CONFIG_SUFFIXES
from tpulint.worker.runtime.frames import is_user_file

_MOST_FILES = 2000
"""A data set may be a JSON file for each example."""


def watch_configs(scratch: Path) -> Callable[[], tuple[str, ...]]:
    """Gives what tells the files so far."""
    is_read: dict[str, bool] = {}
    ran: dict[str, None] = {}

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "exec" and (name := getattr(args[0], "co_filename", "")).endswith(".py"):
            ran[os.path.abspath(name)] = None
        elif event == "open" and isinstance(args[0], str | os.PathLike) and len(is_read) < _MOST_FILES:
            name = os.fsdecode(args[0])
            if name.endswith(CONFIG_SUFFIXES) or _holds_flags(name):
                # What the script wrote first, such as a record of its merged config, sets nothing.
                is_read.setdefault(os.path.abspath(name), not args[2] & (os.O_WRONLY | os.O_TRUNC))

    def so_far() -> tuple[str, ...]:
        paths = [*(path for path, is_input in is_read.copy().items() if is_input), *ran.copy()]
        return tuple(path for path in paths if is_user_file(path) and not path.startswith(str(scratch)))

    sys.addaudithook(audit)
    return so_far


def _holds_flags(name: str) -> bool:
    """As absl and argparse name such a file."""
    return any(word in (f"--flagfile={name}", f"@{name}") for word in sys.argv) or {"--flagfile", name} <= set(sys.argv)
