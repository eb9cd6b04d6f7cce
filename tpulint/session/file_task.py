"""One file to lint: what is to be traced in it, and where its result is kept."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tpulint.base.dependencies import Dependencies
from tpulint.diagnostics.report import FileRemark
from tpulint.session import cache
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.settings import Calls, Settings

if TYPE_CHECKING:
    from tpulint.session.workers import TraceRequest


@dataclass
class FileTask:
    path: Path
    named: bool
    settings: Settings
    calls: Calls
    by_chip: list[tuple[Settings, Calls]]
    """Empty if nothing is to be traced."""
    orders: list[tuple["TraceRequest", Settings]] = field(default_factory=list)
    remarks: list[FileRemark] = field(default_factory=list)
    read: Dependencies = field(default_factory=dict)

    @functools.cached_property
    def entry(self) -> Path | None:
        """None with `--compile`, which has a cache of its own and reports when that was used."""
        settings, folder = self.settings, cache.cache_folder(self.settings)
        if not folder or settings.compile:
            return None
        pythons = candidate_interpreters(settings.python, settings.root) if self.by_chip else ()
        traced = [(own.tpu, calls) for own, calls in self.by_chip]
        return cache.entry_for(folder, self.path, self.named, settings.for_one_file(), self.calls, traced, pythons)
