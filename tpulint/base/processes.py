"""What the system tells about processes."""

import contextlib
import os
import signal


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Descendants:
    """All the processes below one, to measure or to end. Only Linux tells, so elsewhere there are none."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._strangers: set[int] = set()
        """Remembered, since a large host has thousands and this is asked ten times a second."""

    def _pages(self) -> dict[int, int]:
        """For each that is alive, those in memory."""
        everyone = {int(name) for name in os.listdir("/proc") if name.isdecimal()} if os.path.isdir("/proc") else set()
        self._strangers &= everyone
        facts: dict[int, tuple[int, int]] = {}
        for pid in everyone - self._strangers:
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                if fields[0] != b"Z":
                    facts[pid] = int(fields[1]), int(fields[21])
        family = {self._root}
        while children := {pid for pid, (parent, _) in facts.items() if parent in family} - family:
            family |= children
        # One whose parent has just ended is about to be adopted, perhaps by the root.
        known = {0, *facts, *self._strangers}
        self._strangers |= {pid for pid, (parent, _) in facts.items() if pid not in family and parent in known}
        return {pid: facts[pid][1] for pid in family - {self._root}}

    def largest_memory(self) -> int:
        """In bytes. Forks share most of theirs, so a sum would count it many times."""
        pages = self._pages()
        return max(pages.values()) * os.sysconf("SC_PAGE_SIZE") if pages else 0

    def kill(self) -> None:
        """Over and over, since one may fork as it dies."""
        killed: set[int] = set()
        while alive := set(self._pages()) - killed:
            killed |= alive
            for pid in alive:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
