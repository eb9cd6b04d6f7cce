"""Refuses, by name and at the user's line, what goes through Python's audit events. Native code raises none."""

import os
import re
import socket
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from tpulint.worker.runtime.reading import STARTS_PROGRAM

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"}
_TRAFFIC = {"socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind"}
_LOOPBACK = re.compile(r"|localhost|127\.[\d.]+|0\.0\.0\.0|::1?")
_HARMLESS_DATABASE = re.compile(r"^$|^(file:)?:memory:|^file:.*[?&]mode=(ro|memory)")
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
}


class Refused(PermissionError):
    """An OSError, so that a library which can do without carries on."""


def _refuse(what: str) -> NoReturn:
    raise Refused(f"the code tried to {what}, which tpulint does not allow while it traces")


def refuse_changes(writable: Iterable[str]) -> None:
    inside = (*(os.path.realpath(folder) + os.sep for folder in writable), "/dev/std", "/dev/fd")

    def check(path: Any) -> None:
        if isinstance(path, int):
            return
        real = os.path.realpath(os.fsdecode(path))
        if not ((real + os.sep).startswith(inside) or real == os.devnull):
            _refuse(f"change {os.fsdecode(path)}")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & WRITING_FLAGS:
                check(args[0])
        elif event == "sqlite3.connect":
            if not _HARMLESS_DATABASE.search(os.fsdecode(args[0])):
                check(args[0])
        elif event in _CHANGES:
            for path, folder in _CHANGES[event]:
                # A path relative to an open folder comes from `rmtree`, whose root has been checked.
                if folder is None or args[folder] in (None, -1):
                    check(args[path])

    sys.addaudithook(audit)


def refuse_network(*, loopback: bool) -> None:
    """Where the kernel does too, this gives a clear error at once, in place of a library's retries."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _LOOKUPS:
            host = args[0]
        elif event in _TRAFFIC and args[0].family in (socket.AF_INET, socket.AF_INET6):
            host = args[1][0] if args[1] else "localhost"
        else:
            return
        if loopback or not (host == socket.gethostname() or _LOOPBACK.fullmatch(str(host or ""))):
            _refuse(f"reach {host} over the network")

    sys.addaudithook(audit)


def refuse_programs(*, forks: bool) -> None:
    """A fork keeps these hooks, and another program does not."""
    events = STARTS_PROGRAM | {"os.fork"} if forks else STARTS_PROGRAM
    sys.addaudithook(lambda event, _: event in events and _refuse("start a process"))
    if os.name == "posix":
        import multiprocessing.util

        # The one way to start a process that raises no audit event.
        multiprocessing.util.spawnv_passfds = lambda *args: _refuse("start a process")
