"""Stops the user's code from using the network, starting programs or changing files by accident.

This is no sandbox: it sees what goes through Python's audit events, and native code does not.
"""

import os
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from tpulint.worker.runtime.frames import is_library_file

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}
_TRAFFIC = {"socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind"}
_PROCESSES = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.forkpty"}
# For each event, the positions of the paths that it changes, each with that of the folder it is relative to.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.link": ((1, 3),),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
    "shutil.rmtree": ((0, None),),
    "sqlite3.connect": ((0, None),),
}


class Refused(PermissionError):
    """An OSError, so that a library which can do without carries on."""


def _refuse(what: str) -> NoReturn:
    raise Refused(f"the code tried to {what}, which tpulint does not allow while it traces")


def install_guard(
    scratch: Path, *, network: bool = False, programs: bool = False, forks: bool = False, cache: str | None = None
) -> None:
    """Each flag allows one thing. A fork keeps the guard, and another program does not."""
    inside = [os.path.realpath(folder) + os.sep for folder in (scratch, cache) if folder]

    def check_change(path: Any) -> None:
        if isinstance(path, int) or path == ":memory:":
            return
        real = os.path.realpath(os.fsdecode(path))
        caches_bytecode = "__pycache__" in real and is_library_file(real)
        if not (real.startswith((*inside, "/dev/std", "/dev/fd")) or real == os.devnull or caches_bytecode):
            _refuse(f"change {os.fsdecode(path)}")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & WRITING_FLAGS:
                check_change(args[0])
        elif event in _CHANGES:
            for path, folder in _CHANGES[event]:
                # A path relative to an open folder comes from `rmtree`, whose root has been checked.
                if folder is None or args[folder] in (None, -1):
                    check_change(args[path])
        elif event in _LOOKUPS and not network:
            _refuse(f"reach {args[0]} over the network")
        elif event in _TRAFFIC and not network and args[0].family in (socket.AF_INET, socket.AF_INET6):
            _refuse(f"reach {args[1][0] if args[1] else 'a host'} over the network")
        elif (event in _PROCESSES and not programs) or (event == "os.fork" and not forks):
            _refuse("start a process")

    sys.addaudithook(audit)
    if os.name == "posix" and not programs:
        import multiprocessing.util

        # The one way to start a process that raises no audit event.
        multiprocessing.util.spawnv_passfds = lambda *args: _refuse("start a process")
