"""Anything that yields programs to lint."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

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
    skip: frozenset[str] = frozenset()
    """The names of models that discovery leaves out, since the settings have a call for each."""
    script: Script | None = None
    """The command to run and observe, in place of tracing the file."""
    name: str = ""
    """What the settings call the command."""
    trace: Trace | None = None
    """Already made, by `tpulint.lint`."""
    substitutes: tuple[tuple[str, bytes], ...] = ()
    """Files to read as this, by real path."""
    keywords: tuple[tuple[str, object], ...] = ()
    """For the file's `tpulint_targets()`."""

    @property
    def is_file(self) -> bool:
        return not self.script and not self.trace

    def cache_folder(self) -> str | None:
        """None for a script that may use the network or unguarded programs, or whose course follows real values."""
        script = self.script
        is_open = script and (script.execute or script.allow_network or script.allow_processes)
        return None if self.trace or is_open else cache.cache_folder(self.settings)

    def cache_entry(self) -> Path | None:
        """Where its findings are kept. `--compile` has a cache of its own, and reports when that was used."""
        settings = self.settings
        if settings.compile or not (folder := self.cache_folder()):
            return None
        pythons = () if settings.no_trace else candidate_interpreters(settings.python, settings.root)
        own = self.path, self.named, self.calls, sorted(self.skip), self.script, self.name, self.keywords
        return cache.entry_for(folder, own, settings.for_one_file(), pythons)
