"""Notes every file, folder and environment variable that a job reads through Python, so that its result can be kept."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tpulint.dependencies import Dependencies, Kind, state_of
from tpulint.worker.frames import is_library_file

_EVENTS: dict[str, Kind] = {"open": "content", "os.listdir": "listing", "os.scandir": "listing"}


def watch_reads(scratch: Path) -> Callable[[], Dependencies]:
    """Each state is taken just before the read, so an edit during the job spoils the entry and is not missed."""
    states: dict[tuple[Kind, str], str] = {}
    variables: set[str] = set()
    seen: set[tuple[Kind, str]] = set()
    transient, is_noting = (str(scratch), "/proc/", "/sys/", "/dev/"), False

    def note(kind: Kind, name: Any) -> None:
        nonlocal is_noting
        if is_noting or not isinstance(name, str | bytes | os.PathLike):
            return
        is_noting = True
        try:
            path = os.path.abspath(os.fsdecode(name))
            if (kind, path) not in seen and not path.startswith(transient) and "__pycache__" not in path:
                seen.add((kind, path))
                # The list of what is installed, and the stamps of the modules, stand for the libraries.
                if not is_library_file(path):
                    states[kind, path] = state_of(kind, path)
        finally:
            is_noting = False

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            note(_EVENTS[event], "." if args[0] is None else args[0])

    real_stat, real_lookup = os.stat, type(os.environ).__getitem__

    def noting_stat(path: Any, *args: Any, **kwargs: Any) -> Any:
        note("presence", path)
        return real_stat(path, *args, **kwargs)

    def noting_lookup(environment: Any, name: Any) -> Any:
        variables.add(os.fsdecode(name))
        return real_lookup(environment, name)

    installed: dict[tuple[Kind, str], str] = {("listing", path): state_of("listing", path) for path in sys.path if path}
    sys.addaudithook(audit)
    os.stat, type(os.environ).__getitem__ = noting_stat, noting_lookup  # type: ignore[method-assign]

    def so_far() -> Dependencies:
        nonlocal is_noting
        is_noting = True
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
        code = {path for path in (*files, sys.executable) if isinstance(path, str) and ("content", path) not in states}
        stamps: dict[tuple[Kind, str], str] = {("stamp", path): state_of("stamp", path) for path in code}
        return Dependencies(installed | stamps | states, frozenset(variables))

    return so_far
