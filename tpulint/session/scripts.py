"""Reads a command target: what follows `tpulint run`."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.protocol.observations import Script


def script_of(words: Sequence[str], *, is_module: bool, **options: Any) -> Script:
    """From a script's path or a module's name, and then its arguments."""
    if not words:
        raise UsageError("name what to run, as in: tpulint run train.py --batch 128, or tpulint run -m pytest")
    name = words[0]
    if not is_module:
        if name.endswith(".ipynb"):
            raise UsageError(f"{name} is a notebook. Lint it with `tpulint {name}`, or export it as a script first.")
        path = os.path.join(options.get("folder", ""), name)
        if not os.path.exists(path) and Path(name).name.startswith("python"):
            raise UsageError(f"leave out {name!r}, as in: tpulint run train.py. --python names the interpreter.")
        if not os.path.isfile(path):
            raise UsageError(f"{name} is {'a folder' if os.path.isdir(path) else 'missing'}. Name a script, or use -m.")
    return Script(tuple(words), is_module, **options)


def parse_command(command: str, folder: str = "") -> Script:
    """From what would follow `tpulint run`, as one string."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"the command {command!r}: {str(error).lower()}. Write it as you would in a shell.") from None
    is_module = words[:1] == ["-m"]
    return script_of(words[is_module:], is_module=is_module, folder=folder)


def path_of(script: Script) -> Path:
    """Where to look for its settings."""
    return Path(os.path.abspath(os.path.join(script.folder, "" if script.is_module else script.command[0])))
