"""Keeps what a command did, so that it runs again only when something that it read has changed."""

import os
import time
from pathlib import Path

from tpulint.base.dependencies import MISSING, NOT_PATHS, UNKNOWN, Dependencies, Kind, state_of
from tpulint.session.observing import observe
from tpulint.session.progress import Progress
from tpulint.session.server import Warm
from tpulint.session.workers import TraceRequest, TraceResult, WorkerPool, cache_entry, keep, recall


def observe_or_recall(request: TraceRequest, progress: Progress, pool: WorkerPool, warm: Warm | None) -> TraceResult:
    entry = cache_entry(request, warm)
    if kept := recall(entry):
        return kept
    started_ns = time.time_ns()
    result = observe(request, progress, pool, warm)
    if entry and result.read:
        result.read = on_the_real_disk(result.read, started_ns)
    keep(entry, result)
    return result


def on_the_real_disk(read: Dependencies, started_ns: int) -> Dependencies:
    """A script sees its own writes, which follow from what it read before. The next run starts from the real disk."""
    missing = {name for (_, name), state in read.items() if state == MISSING}

    def real_state(kind: Kind, name: str, seen: str) -> str:
        if kind in NOT_PATHS or name == os.sep or (now := state_of(kind, name)) == seen:
            return seen
        return now if _is_untouched(kind, Path(name), started_ns, missing) else UNKNOWN

    return {key: real_state(*key, state) for key, state in read.items()}


def _is_untouched(kind: Kind, path: Path, since_ns: int, missing: set[str]) -> bool:
    """If so, it was the script that changed it, and not the user during the run."""
    try:
        links = [each for each in (path, *path.parents) if each.is_symlink()]
        while not os.path.lexists(path):
            # The folder above may be a busy one, such as /tmp.
            if str(path) in missing:
                return True
            path = path.parent
        inside = list(path.iterdir()) if kind == "entries" else []
        times = [each.lstat().st_ctime_ns for each in (*links, *inside, path.resolve())]
    except (OSError, ValueError):
        return False
    return max(times) < since_ns
