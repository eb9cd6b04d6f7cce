"""Asks the kernel which of the project's files were opened, by whatever code.

Under an overlay, inotify tells only of what this job and its children did.
"""

import contextlib
import ctypes
import os
import struct
from collections import deque
from collections.abc import Iterator

_IN_OPEN, _IN_OVERFLOW, _IN_FOLDER = 0x20, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_MOST_ENTRIES, _MOST_IN_FOLDER = 5000, 500
"""That are looked through for more folders, the nearest first. A data set may have millions."""
_UNWATCHED = ("__pycache__", "node_modules", "site-packages")


class OpenedFiles:
    def __init__(self, root: str) -> None:
        libc = ctypes.CDLL(None)
        self._events: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.links: list[str] = []
        """An event names the file that was reached, and not the link that led to it."""
        # Listed first, since a listing is an event too.
        folders = list(self._folders_in(root))
        self._folders = {libc.inotify_add_watch(self._events, os.fsencode(f), _IN_OPEN): f for f in reversed(folders)}

    def _folders_in(self, root: str) -> Iterator[str]:
        pending, left = deque([root]), _MOST_ENTRIES
        while pending:
            yield (folder := pending.popleft())
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for _, entry in zip(range(min(left, _MOST_IN_FOLDER)), entries):
                    left -= 1
                    if not (entry.name.startswith(".") or entry.name in _UNWATCHED):
                        self.links += [entry.path] * entry.is_symlink()
                        pending += [entry.path] * entry.is_dir()

    def so_far(self) -> set[str]:
        """With `/` among them, if the kernel had no room to keep count."""
        opened = {os.sep} if min(self._events, max(self._folders)) < 0 else set()
        with contextlib.suppress(OSError):
            while data := os.read(self._events, 2**16):
                while data:
                    watch, mask, _, length = _EVENT.unpack_from(data)
                    name, data = data[_EVENT.size :][:length].rstrip(b"\0"), data[_EVENT.size + length :]
                    if mask & _IN_OVERFLOW:
                        opened.add(os.sep)
                    elif name and not mask & _IN_FOLDER:
                        opened.add(os.path.join(self._folders[watch], os.fsdecode(name)))
        return opened
