"""Anything that yields programs to lint."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpulint.base.errors import UsageError
from tpulint.protocol.observations import Script
from tpulint.session import cache
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.settings import Calls, Settings

if TYPE_CHECKING:
    from tpulint.protocol.messages import Trace


@dataclass(frozen=True, eq=False)
class Target:
    """A file's models, a command, or a call in this process, on one chip."""

    path: Path
    settings: Settings
    named: bool = True
    """The user asked for this very file, so finding no model in it is a fault."""
    calls: Calls = ()
    """They take the place of the file's `tpulint_targets()` and of discovery."""
    script: Script | None = None
    """The command to run and observe, in place of tracing the file."""
    trace: Trace | None = None
    """Already made, by `tpulint.lint`."""
    substitutes: tuple[tuple[str, bytes], ...] = ()
    """Files to read as this, by real path."""

    @property
    def is_file(self) -> bool:
        return not self.script and not self.trace

    def cache_entry(self) -> Path | None:
        """Where its findings are kept. `--compile` has a cache of its own, and reports when that was used."""
        settings = self.settings
        if not self.is_file or settings.compile or not (folder := cache.cache_folder(settings)):
            return None
        pythons = () if settings.no_trace else candidate_interpreters(settings.python, settings.root)
        return cache.entry_for(folder, self.path, self.named, settings.for_one_file(), self.calls, pythons)


def script_of(words: Sequence[str], *, is_module: bool, **options: Any) -> Script:
    """From a script's path or a module's name, and then its arguments."""
    if not words:
        raise UsageError("name what to run, as in: tpulint run train.py --batch 128, or tpulint run -m pytest")
    name = words[0]
    if not is_module:
        if name.endswith(".ipynb"):
            raise UsageError(f"{name} is a notebook. Lint it with `tpulint {name}`, or export it as a script first.")
        if not os.path.exists(name) and Path(name).name.startswith("python"):
            raise UsageError(f"leave out {name!r}, as in: tpulint run train.py. --python names the interpreter.")
        if not os.path.isfile(name):
            raise UsageError(f"{name} is {'a folder' if os.path.isdir(name) else 'missing'}. Name a script, or use -m.")
    return Script(tuple(words), is_module, **options)


def parse_command(command: str) -> Script:
    """From what would follow `tpulint run`, as one string."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"--command {command!r}: {str(error).lower()}. Write it as you would in a shell.") from None
    is_module = words[:1] == ["-m"]
    return script_of(words[is_module:], is_module=is_module)


def path_of(script: Script) -> Path:
    """Where to look for its settings."""
    return Path.cwd() if script.is_module else Path(os.path.abspath(script.command[0]))
