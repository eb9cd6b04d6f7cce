"""Tells when a second run could get further, and how: most often without a library that has no data or server."""

import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from tpulint.protocol.observations import OLD_FLAX, Script
from tpulint.worker.observe.standins.missing import CONFIG_SYSTEMS
from tpulint.worker.runtime.frames import library_calls, stack_of

_LONGEST_WAIT = 5
_OF_DATA = re.compile(r"NotFound|Connection|Offline|Download|Credential|Auth|Transport|Unavailable|FailedPrecondition")
_SAYS_SO = re.compile(
    r"(?i)not found|no such file|download|could ?n.t (find|connect|reach)|network|offline|data_dir|generated"
)
_NEEDED = frozenset({"jax", "numpy", "flax", "optax", "haiku", "equinox", "keras", "orbax", "etils", "absl", "google"})
_LOADERS = frozenset(
    {"tensorflow", "tensorflow_datasets", "tensorflow_text", "grain", "datasets", "torch", "torchvision"}
)
"""They take each other's objects, so one's stand-in would be handed to the others."""


def _packages(stack: Iterable[tuple[CodeType, int]]) -> tuple[str, ...]:
    for code in reversed(library_calls(stack)):
        found = re.search(r"-packages[/\\](google[/\\]cloud|\w+)", code.co_filename)
        package = re.sub(r"[/\\]", ".", found[1]) if found else ""
        if code.co_name == "<module>" or package in CONFIG_SYSTEMS:
            break
        if package and package not in _NEEDED:
            return tuple(sorted({package, *(_LOADERS.intersection(sys.modules) if package in _LOADERS else ())}))
    return ()


def _without(packages: tuple[str, ...], script: Script) -> Script | None:
    is_new = set(packages).difference(script.offline)
    return replace(script, offline=(*script.offline, *packages)) if is_new and not script.allow_network else None


def after_error(error: BaseException, script: Script) -> Script | None:
    for switch, words in OLD_FLAX.items():
        if words in str(error) and switch not in dict(script.environment):
            return replace(script, environment=(*script.environment, (switch, "0")))
    for each in filter(None, (error, error.__cause__, error.__context__)):
        is_offline = isinstance(each, OSError) or _OF_DATA.search(type(each).__name__) or _SAYS_SO.search(str(each))
        if is_offline and (retry := _without(_packages(stack_of(each.__traceback__)), script)):
            return retry
    return None


def _at(frame: FrameType | None, script: Script) -> Script | None:
    stack = [(each.f_code, each.f_lasti) for each, _ in traceback.walk_stack(frame)] if frame else []
    return _without(_packages(stack), script)


def watch_for_network(script: Script, retry: Callable[[Script | None], None]) -> None:
    """Libraries try a server again and again, for minutes, before they give up."""
    main = threading.get_ident()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        is_remote = event == "socket.getaddrinfo" and args[0] not in (None, "localhost", "127.0.0.1", "::1")
        if is_remote and threading.get_ident() == main and args[0] != os.uname().nodename:
            retry(_at(sys._getframe(1), script))

    def watch() -> None:
        # Native code is not audited, but a thread that waits uses no processor.
        clock = time.pthread_getcpuclockid(main)
        while True:
            before = time.clock_gettime(clock)
            time.sleep(_LONGEST_WAIT)
            if time.clock_gettime(clock) - before < _LONGEST_WAIT / 100:
                retry(_at(sys._current_frames().get(main), script))

    if not script.allow_network and hasattr(time, "pthread_getcpuclockid"):
        sys.addaudithook(audit)
        threading.Thread(target=watch, daemon=True).start()
