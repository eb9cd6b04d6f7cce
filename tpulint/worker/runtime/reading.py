"""Notes every file, folder and environment variable that a job reads, so that its result can be cached."""

import functools
import glob
import itertools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tpulint.base.dependencies import ANOTHER_PROCESS, SETTINGS_SUFFIXES, UNKNOWN, Dependencies, Kind, state_of
from tpulint.base.git_queries import query_of
from tpulint.worker.runtime.frames import is_library_file, is_tool_file, is_user_file, module_files
from tpulint.worker.runtime.opened_files import OpenedFiles

_EVENTS: dict[str, Kind] = {"open": "content", "os.listdir": "listing", "os.scandir": "entries", "os.mkdir": "presence"}
STARTS_PROGRAM = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.forkpty"}
_FILE_NAME = re.compile(r"""(?:["']|: )([\w./~-]+\.\w+)(?=["']|\s*$)""", re.MULTILINE)
_STEERS_GIT = re.compile(r"PATH|HOME|XDG_CONFIG_HOME|GIT_(?!TERMINAL_PROMPT|OPTIONAL_LOCKS).*")
_LONGEST_SEARCHED = 2**20


def installed() -> Dependencies:
    """The state of the interpreter, the folders on `sys.path` and the imported modules."""
    folders = [path for path in sys.path if path]
    # An editable install moves to another checkout by its `.pth` file alone.
    pointers = [file for folder in folders for file in glob.glob(os.path.join(glob.escape(folder), "*.pth"))]
    listings: Dependencies = {("listing", folder): state_of("listing", folder) for folder in folders}
    return listings | {
        ("stamp", path): state_of("stamp", path) for path in (sys.executable, *pointers, *module_files())
    }


class _Noting(threading.local):
    """Taking a note reads too. That must not hide what another thread reads meanwhile."""

    is_on = False


class Reads:
    """A job's dependencies. Each is noted before it is read, so an edit during the job invalidates the cache."""

    def __init__(self, scratch: Path, at_start: Dependencies, watched: str | None) -> None:
        """In the `watched` folder, the kernel tells what native code opens."""
        self._states = dict(at_start)
        self._started_ns = (scratch / "job").stat().st_ctime_ns
        self._opened = OpenedFiles(watched) if watched else None
        self._transient = (str(scratch), "/proc/", "/sys/", "/dev/")
        self._seen: set[tuple[Kind, str]] = set()
        self._written: set[str] = set()
        self._noting = _Noting()
        self._is_library = functools.cache(is_library_file)
        sys.addaudithook(self._audit)
        # The content too, since code may go on to hand the file to a native reader.
        self._wrap(os, "stat", "status")
        self._wrap(os, "lstat", "status")
        self._wrap(os, "access", "content")
        self._wrap(os, "readlink", "presence")
        self._watch_environment()

    def note_arguments(self, words: Iterable[str]) -> None:
        """A command's may be paths, which native code looks for unseen."""
        for word in words:
            self._note("content", os.path.expanduser(word.rpartition("=")[2]))

    def _note(self, kind: Kind, name: Any) -> None:
        if self._noting.is_on or not isinstance(name, str | bytes | os.PathLike):
            return
        self._noting.is_on = True
        try:
            # Not `abspath`, which is wrong about a `..` that follows a link.
            path = str(Path(os.fsdecode(name)).absolute())
            if kind == "status" and path.endswith((".py", ".ipynb")):
                # Importing asks for their times, which a new checkout changes to no effect.
                kind = "content"
            if (kind, path) not in self._seen and not path.startswith(self._transient) and "__pycache__" not in path:
                self._seen.add((kind, path))
                # A library's folders are covered by its modules' stamps, which is quicker than reading them.
                if not self._is_library(os.path.dirname(path) + os.sep + "_"):
                    self._states[kind, path] = state_of(kind, path)
                elif kind in ("content", "status"):
                    self._states.setdefault(("stamp", path), state_of("stamp", path))
        finally:
            self._noting.is_on = False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & os.O_WRONLY and isinstance(args[0], str | bytes | os.PathLike):
            # A log that a real run adds to is no input.
            self._written.add(os.path.abspath(os.fsdecode(args[0])))
            self._note("presence", args[0])
        elif event in _EVENTS:
            self._note(_EVENTS[event], "." if args[0] is None else args[0])
        elif event == "sqlite3.connect":
            path = os.fsdecode(args[0]).removeprefix("file:").partition("?")[0]
            self._note("content", path)
            self._note("content", f"{path}-wal")
        elif (event in STARTS_PROGRAM or event == "os.fork") and not (self._noting.is_on or _is_importing_library()):
            self._note_program(_git_query(event, args))

    def _note_program(self, query: str | None) -> None:
        if not query:
            self._states[ANOTHER_PROCESS] = UNKNOWN
        elif ("git", query) not in self._states:
            self._noting.is_on = True
            try:
                self._states["git", query] = state_of("git", query)
            finally:
                self._noting.is_on = False

    def _wrap(self, owner: Any, name: str, kind: Kind) -> None:
        """For the functions that raise no audit event."""
        real: Callable[..., Any] = getattr(owner, name)

        def noting(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note(kind, path)
            return real(path, *args, **kwargs)

        setattr(owner, name, noting)
        # `shutil` asks these before it passes such an option.
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.update([noting] * (real in supported))

    def _watch_environment(self) -> None:
        """Notes which variables are read. The session adds the values, since it has them as the user set them."""
        mapping = type(os.environ)
        look_up, go_through = mapping.__getitem__, mapping.__iter__

        def noting_look_up(environment: Any, name: Any) -> Any:
            self._states["variable", os.fsdecode(name)] = ""
            return look_up(environment, name)

        def noting_go_through(environment: Any) -> Any:
            if not is_tool_file(sys._getframe(1).f_code.co_filename):
                self._states["variables", ""] = ""
            return go_through(environment)

        mapping.__getitem__, mapping.__iter__ = noting_look_up, noting_go_through  # type: ignore[method-assign]

    def so_far(self) -> Dependencies:
        self._noting.is_on = True
        # A script's threads may still be reading.
        states = self._states.copy()
        texts = [path for kind, path in states if kind in ("content", "status") and path.endswith(SETTINGS_SUFFIXES)]
        inputs = {path for text in texts for path in _named_in(text)} - self._written
        named: Dependencies = {("content", path): state_of("content", path) for path in sorted(inputs)}
        unseen = [path for path in module_files() if not {("content", path), ("stamp", path)} & states.keys()]
        unseen = [path for path in unseen if not path.startswith(self._transient)]
        stamps: Dependencies = {("stamp", path): state_of("stamp", path) for path in unseen}
        return named | stamps | dict(self._opened_natively()) | states

    def _opened_natively(self) -> Iterator[tuple[tuple[Kind, str], str]]:
        """These are known only afterwards, so one that has changed since the job began may have been read too early."""
        if not self._opened:
            return
        yield from ((("presence", link), state_of("presence", link)) for link in self._opened.links)
        for path in self._opened.so_far():
            if ("content", path) not in self._states and path not in self._written:
                is_settled = os.path.isfile(path) and os.stat(path).st_ctime_ns <= self._started_ns
                yield ("content", path), state_of("content", path) if is_settled else UNKNOWN


def _is_importing_library() -> bool:
    """Many ask a program about the machine as they load."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    inner = itertools.takewhile(lambda frame: not is_user_file(frame.f_code.co_filename), frames)
    # A library that is run with `-m` is not loading.
    return any(each.f_code.co_name == "<module>" and each.f_globals.get("__name__") != "__main__" for each in inner)


def _git_query(event: str, args: tuple[Any, ...]) -> str | None:
    match event, args:
        case ("subprocess.Popen", (_, list(words), folder, environment)) if _gives_the_same_git(environment):
            return query_of(list(map(os.fsdecode, words)), os.fsdecode(folder or "."))
        case ("os.posix_spawn", (_, list(words), environment)) if _gives_the_same_git(environment):
            return query_of(list(map(os.fsdecode, words)), ".")
        case ("os.system", (command,)):
            return query_of(["sh", "-c", os.fsdecode(command)], ".")
    return None


def _gives_the_same_git(environment: Any) -> bool:
    """Loggers such as wandb pass a copy of the environment, with a locale or a prompt turned off."""
    if environment is None or environment is os.environ:
        return True
    names = (name for name in {*environment, *os.environ} if _STEERS_GIT.fullmatch(os.fsdecode(name)))
    return all(environment.get(name) == os.environ.get(name) for name in map(os.fsdecode, names))


def _named_in(path: str) -> Iterator[str]:
    """The files that a text names. Native code, such as a tokenizer's, reads those unseen."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST_SEARCHED or not os.access(path, os.R_OK):
        return
    for name in set(_FILE_NAME.findall(Path(path).read_text(encoding="utf-8", errors="replace"))):
        for folder in (os.getcwd(), os.path.dirname(path)):
            if os.path.isfile(file := os.path.abspath(os.path.join(folder, os.path.expanduser(name)))):
                yield file
