"""Has the kernel deny writes, connections and signals, which needs no privilege and no namespace."""

import os
import struct
from collections.abc import Iterable

from tpulint.worker.guard.linux import call

FOR_TRUNCATION, FOR_TCP, FOR_SIGNALS = 3, 4, 6
"""The versions of Landlock from which it can deny each."""
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _MAKE_OR_REMOVE, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
_CONNECT_TCP, _SCOPE_SIGNALS = 0x2, 0x2
_ASK_VERSION, _PATH_BENEATH, _PR_SET_NO_NEW_PRIVS = 1, 1, 38
_SINKS = ("/dev/null", "/dev/zero", "/dev/shm")
"""The last holds the locks and queues of a data loader's processes."""


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def deny_changes(writable: Iterable[str], *, network: bool) -> None:
    changes = _WRITE_FILE | _MAKE_OR_REMOVE | _REFER | _TRUNCATE
    ruleset = _ruleset(changes, _CONNECT_TCP * (version() >= FOR_TCP and not network))
    for path in filter(os.path.exists, (*writable, *_SINKS)):
        allowed, opened = changes if os.path.isdir(path) else _WRITE_FILE | _TRUNCATE, os.open(path, os.O_PATH)
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, opened), 0)
        os.close(opened)
    _enforce(ruleset)


def deny_signals() -> None:
    """To processes outside. Launch scripts often begin with `pkill python`."""
    if version() >= FOR_SIGNALS:
        _enforce(_ruleset(0, 0))


def _ruleset(files: int, network: int) -> int:
    handled = struct.pack("3Q", files, network, _SCOPE_SIGNALS * (version() >= FOR_SIGNALS))
    return call("syscall", _CREATE_RULESET, handled, len(handled), 0)


def _enforce(ruleset: int) -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
