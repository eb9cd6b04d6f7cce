"""Finds the strongest guard that this system allows."""

import os
import sys
import tempfile
from pathlib import Path

from tpulint.protocol.messages import GUARD_VARIABLE, GUARDS, GuardKind
from tpulint.worker.guard import landlock, linux, namespace


def strongest_guard() -> GuardKind:
    allowed = GUARDS[GUARDS.index(os.environ.get(GUARD_VARIABLE) or GUARDS[0]) :]
    if sys.platform == "linux" and "namespace" in allowed and _has_namespaces():
        return "namespace"
    if sys.platform == "linux" and "landlock" in allowed and landlock.version() >= landlock.FOR_TRUNCATION:
        return "landlock"
    return "python"


def _has_namespaces() -> bool:
    """A fork tries, since some systems let a process in and then leave it no rights there."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        folder = tempfile.gettempdir()
        namespace.unshare(network=False)
        linux.mount("tmpfs", folder, "tmpfs")
        namespace.ScratchCopy(Path(folder, "store"), on_disk=False)
        linux.make_read_only(folder)
    except BaseException:
        os._exit(1)
    os._exit(0)
