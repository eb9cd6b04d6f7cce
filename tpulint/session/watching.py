"""Tells an editor or a watch when a result is out of date.

It polls the few files that went into the result. Unlike the kernel's events, that also works on a network's disk and
for a file outside the project, and it needs no watch on each folder of a virtual environment or a data set.
"""

import contextlib
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tpulint.base.dependencies import SETTINGS_SUFFIXES, Dependencies, Kind, state_of
from tpulint.protocol.warming import shareable_among
from tpulint.session.files import SOURCE_SUFFIXES
from tpulint.session.kept_runs import on_the_real_disk
from tpulint.session.server import Warm
from tpulint.session.session import Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target
from tpulint.session.tracing import Tracing, prepared
from tpulint.session.workers import WorkerPool

POLL_SECONDS = 0.25
_MOST_ENTRIES, _MOST_CPU_SHARE = 10_000, 0.05
_FILES, _FOLDERS = ("content", "status", "presence"), ("listing", "entries")
_ANOTHER_PROCESS: tuple[Kind, str] = ("presence", os.sep)


class Inputs:
    """What a run that began at `since_ns` read, or may have."""

    def __init__(self, since_ns: int) -> None:
        self._since_ns = since_ns
        self._states: Dependencies = {}
        self._stamps: dict[tuple[Kind, str], str] = {}
        self._listings: dict[str, list[str]] = {}
        self._trees: dict[Path, tuple[str, ...]] = {}
        self._touched: set[str] = set()
        self._next_walk = 0.0
        self.ignored: set[str] = set()
        """What the run itself writes."""

    @property
    def files(self) -> set[str]:
        return {name for kind, name in self._states if kind != "presence"} | self._touched

    def add_read(self, read: Dependencies) -> None:
        """The libraries are left out, since a new one shows in the listing of its folder."""
        files = {key: state for key, state in read.items() if key[0] in _FILES and key not in self._states}
        files.pop(_ANOTHER_PROCESS, None)
        self._states |= on_the_real_disk(files, self._since_ns)
        for folder in {name for kind, name in read if kind in _FOLDERS} - self._listings.keys():
            self._listings[folder] = _listing(folder)

    def add_files(self, paths: Iterable[str | Path]) -> None:
        """Of which any save counts, even one that changes nothing."""
        self._touched.update(map(str, paths))
        self.add_read({("presence", path): state_of("presence", path) for path in self._touched})

    def add_tree(self, folder: Path, suffixes: tuple[str, ...] = SOURCE_SUFFIXES) -> None:
        self._trees[folder] = tuple({*suffixes, *self._trees.get(folder, ())})

    def add_settings(self, path: Path, settings: Settings | None, config_file: Path | None) -> None:
        """The files that govern `path`, and those that would if they existed. Broken settings are None."""
        self.add_files(folder / "pyproject.toml" for folder in (path, *path.parents, Path.cwd(), *Path.cwd().parents))
        self.add_files([os.path.abspath(config_file)] if config_file else [])
        if settings:
            chips = (settings.tpu, *(each.tpu for kind in (settings.targets, settings.commands) for each in kind))
            self.add_files(filter(None, (settings.baseline, *(chip.file for chip in chips if chip))))

    def add_results(self, session: Session) -> None:
        for target, read in session.recalled.items():
            self.add_read(read)
            self.add_files_read([target.path])
        for tracing in session.tracings:
            self.add_read(tracing.read | ((tracing.traced and tracing.traced.inputs) or {}))
            self.add_files_read([tracing.target.path])
            if not has_known_inputs(tracing):
                self.add_tree(tracing.target.settings.root, SETTINGS_SUFFIXES)

    def add_files_read(self, paths: Iterable[Path]) -> None:
        """For those whose state at the time is not known."""
        self.add_read({("content", str(path)): "" for path in paths if not path.is_dir()})

    def have_changed(self, saved: Collection[str] = ()) -> bool:
        """`saved` are files that count for this once."""
        return (
            any(map(self._differs, self._states))
            or any(_listing(folder) != names for folder, names in self._listings.items())
            or any(map(self._is_touched, (*saved, *self._touched)))
            or self._has_tree_changed()
        )

    def _has_tree_changed(self) -> bool:
        if (start := time.monotonic()) < self._next_walk:
            return False
        if any(self._is_touched(path) for top, suffixes in self._trees.items() for path in _walk(top, suffixes)):
            return True
        self._next_walk = start + (time.monotonic() - start) / _MOST_CPU_SHARE
        return False

    def _differs(self, key: tuple[Kind, str]) -> bool:
        stamp = state_of("stamp", key[1])
        if self._stamps.get(key) == stamp or key[1] in self.ignored:
            return False
        if state_of(*key) != self._states[key]:
            return True
        self._stamps[key] = stamp
        return False

    def _is_touched(self, path: str) -> bool:
        try:
            facts = os.stat(path)
        except OSError:
            return False
        # A file server's clock may be ahead, and its files would then be new for every run.
        return self._since_ns < facts.st_ctime_ns <= time.time_ns() and path not in self.ignored


def has_known_inputs(tracing: Tracing) -> bool:
    """Not after a crash or a hang, nor for code that starts a process or failed for want of something unseen."""
    if not (traced := tracing.traced):
        return not tracing.wait
    has_failed = not traced.read and any(trace.failure for trace in traced.traces)
    return traced.inputs is not None and _ANOTHER_PROCESS not in traced.inputs and not has_failed


def warm_up(session: Session, pool: WorkerPool, warm: Warm) -> None:
    """So that the first edit after a result from the cache is as quick as the later ones."""
    inputs: dict[Target, Dependencies] = dict(session.recalled)
    inputs |= {each.target: each.traced.inputs or {} for each in session.tracings if each.traced}
    seen = set()
    for target, read in inputs.items():
        kind = target.settings.root, target.script
        if kind not in seen and (request := prepared(target).request):
            seen.add(kind)
            libraries = shareable_among(name for _, name in read)
            pool.warm_up(request._replace(libraries=request.libraries | libraries), warm)


def _listing(folder: str) -> list[str]:
    """Without logs and editors' swap files, which come and go."""
    with contextlib.suppress(OSError):
        names = (name for name in os.listdir(folder) if not name.startswith("."))
        return sorted(name for name in names if name.endswith((*SETTINGS_SUFFIXES, ".dist-info")))
    return []


def _walk(top: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The nearest first, since it gives up in a tree as large as a home folder."""
    folders, seen = deque([str(top)]), 0
    while folders and seen < _MOST_ENTRIES:
        with contextlib.suppress(OSError):
            entries = [entry for entry in os.scandir(folders.popleft()) if not entry.name.startswith((".", "__py"))]
            if seen and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            seen += len(entries)
            folders += (each.path for each in entries if each.is_dir(follow_symlinks=False))
            yield from (each.path for each in entries if each.name.endswith(suffixes))
