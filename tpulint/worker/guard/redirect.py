"""Where the kernel gives no scratch copy, sends Python's own writes to the scratch folder, and its reads after them."""

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import sqlite3
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from tpulint.worker.guard.audit import WRITING_FLAGS

_DEVICES = (os.devnull, "/dev/std", "/dev/fd/", "/dev/tty", "/proc/")
_open, _stat, _lstat, _mkdir, _listdir, _scandir = io.open, os.stat, os.lstat, os.mkdir, os.listdir, os.scandir
_remove, _rmdir, _rename, _rmtree = os.remove, os.rmdir, os.replace, shutil.rmtree


def _exists(path: str) -> bool:
    try:
        _lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)


class Redirect:
    def __init__(self, scratch: Path, own: Iterable[str]) -> None:
        self._scratch = (os.path.realpath(scratch) + os.sep, *(folder + os.sep for folder in own))
        self._root = self._scratch[0] + "files"
        self._removed: set[str] = set()
        self._changed: dict[str, None] = {}

    def install(self) -> Callable[[], Iterable[str]]:
        """Gives what tells the paths that were changed."""
        builtins.open = io.open = self._wrap(io.open, "file", self._for_open)
        os.open = self._wrap(os.open, "path", self._for_descriptor)
        sqlite3.connect = self._wrap(sqlite3.connect, "database", self._for_database)
        for name in ("stat", "lstat", "access", "readlink", "chdir", "listxattr", "getxattr"):
            if hasattr(os, name):
                setattr(os, name, self._wrap(getattr(os, name), "path", lambda path, *_, **__: self._visible(path)))
        for name in ("chmod", "chown", "utime", "truncate", "setxattr"):
            if hasattr(os, name):
                setattr(os, name, self._wrap(getattr(os, name), "path", lambda path, *_, **__: self._copy(path)))
        for name, action in {
            "mkdir": self._make_folder,
            "remove": self._hide,
            "unlink": self._hide,
            "rmdir": self._hide_empty,
            "listdir": self._names,
            "scandir": self._entries,
        }.items():
            setattr(os, name, self._replace(getattr(os, name), action))
        shutil.rmtree = self._hide_tree  # type: ignore[assignment]
        os.rename = os.replace = self._move
        os.symlink = self._linker(os.symlink, os.fspath)
        os.link = self._linker(os.link, self._copy)
        return self._changed.copy

    def _real(self, path: Any) -> str | None:
        """The absolute path, unless it is one to leave alone."""
        if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
            return None
        real = os.path.abspath(os.fsdecode(path))
        if (real + os.sep).startswith(self._root + os.sep):
            return real.removeprefix(self._root) or os.sep
        return None if (real + os.sep).startswith((*self._scratch, *_DEVICES)) else real

    def _shadow(self, real: str) -> str:
        return self._root + os.path.splitdrive(real)[1]

    def _is_removed(self, real: str) -> bool:
        return any(real == gone or real.startswith(gone + os.sep) for gone in self._removed)

    def _visible(self, path: Any) -> Any:
        real = self._real(path) if self._changed else None
        if real is None:
            return path
        shadow = self._shadow(real)
        is_own = _exists(shadow) and not (_is_folder(shadow) and _is_folder(real))
        return shadow if is_own or self._is_removed(real) else real

    def _writable(self, path: Any) -> Any:
        real = self._real(path)
        if real is None:
            return path
        if not _is_folder(self._visible(os.path.dirname(real))):
            raise _error(errno.ENOENT, path)
        _make_folders(os.path.dirname(self._shadow(real)))
        self._changed[real] = None
        return self._shadow(real)

    def _copy(self, path: Any) -> Any:
        """A writable path that holds what the script sees there now."""
        source, shadow = self._visible(path), self._writable(path)
        if shadow is not path and not _exists(shadow) and _exists(source):
            if _is_folder(source):
                _mkdir(shadow)
            else:
                with _open(source, "rb") as old, _open(shadow, "wb") as new:
                    shutil.copyfileobj(old, new)
        return shadow

    def _for_open(self, path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
        if "w" in mode:
            return self._writable(path)
        return self._copy(path) if set(mode) & set("ax+") else self._visible(path)

    def _for_descriptor(self, path: Any, flags: int, *_: Any, **__: Any) -> Any:
        if flags & os.O_TRUNC:
            return self._writable(path)
        return self._copy(path) if flags & WRITING_FLAGS else self._visible(path)

    def _for_database(self, path: Any, *_: Any, **__: Any) -> Any:
        return path if os.fsdecode(path).startswith((":memory:", "file:")) else self._copy(path)

    def _wrap(self, function: Callable[..., Any], first: str, choose: Callable[..., Any]) -> Any:
        def redirected(*args: Any, **kwargs: Any) -> Any:
            if not args and first not in kwargs:
                return function(**kwargs)
            path, *rest = args or (kwargs.pop(first),)
            chosen = path if kwargs.get("dir_fd") is not None else choose(path, *rest, **kwargs)
            return function(
                path if chosen == self._real(path) and self._root not in str(path) else chosen, *rest, **kwargs
            )

        return _Builtin(function, redirected)

    def _replace(self, function: Callable[..., Any], action: Callable[[Any, str], Any]) -> Any:
        def replaced(path: Any = ".", *args: Any, **kwargs: Any) -> Any:
            real = self._real(path) if kwargs.get("dir_fd") is None else None
            return function(path, *args, **kwargs) if real is None else action(path, real)

        return _Builtin(function, replaced)

    def _make_folder(self, path: Any, real: str) -> None:
        if _exists(self._visible(real)):
            raise _error(errno.EEXIST, path)
        _mkdir(self._writable(path))

    def _hide(self, path: Any, real: str) -> None:
        if not _exists(self._visible(real)):
            raise _error(errno.ENOENT, path)
        _delete(self._shadow(real))
        self._changed[real] = None
        if _exists(real):
            self._removed.add(real)

    def _hide_empty(self, path: Any, real: str) -> None:
        if self._names(path, real):
            raise _error(errno.ENOTEMPTY, path)
        self._hide(path, real)

    def _hide_tree(self, path: Any, ignore_errors: bool = False, *args: Any, **kwargs: Any) -> None:
        real = self._real(path) if kwargs.get("dir_fd") is None else None
        if real is None:
            _rmtree(path, ignore_errors, *args, **kwargs)
        elif _exists(self._visible(real)) or not ignore_errors:
            self._hide(path, real)

    def _move(self, src: Any, dst: Any, **options: Any) -> None:
        if any(value is not None for value in options.values()):
            return _rename(src, dst, **options)
        real = self._real(src)
        if not _exists(self._visible(src)):
            raise _error(errno.ENOENT, src)
        if real and _is_folder(self._visible(real)):
            for folder, _, files in os.walk(real):
                for name in (os.curdir, *files):
                    self._copy(os.path.join(folder, name))
        _rename(self._copy(src), self._writable(dst))
        if real and _exists(real):
            self._removed.add(real)

    def _linker(self, link: Callable[..., Any], source: Callable[[Any], Any]) -> Any:
        return _Builtin(link, lambda src, dst, *args, **kw: link(source(src), self._writable(dst), *args, **kw))

    def _layers(self, path: Any, real: str) -> list[Any]:
        shadow = self._shadow(real)
        if not _is_folder(shadow):
            return [shadow if self._is_removed(real) else path]
        return [shadow, *([real] if _is_folder(real) and not self._is_removed(real) else [])]

    def _names(self, path: Any, real: str) -> list[Any]:
        return [entry.name for entry in self._entries(path, real)]

    def _entries(self, path: Any, real: str) -> "_Entries":
        entries: dict[Any, Any] = {}
        for layer in self._layers(path, real):
            with _scandir(layer) as found:
                for entry in found:
                    own = os.path.join(real, os.fsdecode(entry.name))
                    if layer == self._shadow(real) or own not in self._removed:
                        entries.setdefault(entry.name, entry if layer is path else _Entry(entry, path))
        return _Entries(iter(entries.values()))


class _Builtin:
    """Like the function that it replaces, it is not bound when a class holds it."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._replacement = replacement
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in supported:
                supported.add(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)


class _Entry:
    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry, self.path = entry, os.path.join(os.fsdecode(folder), entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return str(self.path)


class _Entries(contextlib.AbstractContextManager[Any]):
    def __init__(self, entries: Iterator[Any]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _is_folder(path: Any) -> bool:
    try:
        return stat.S_ISDIR(_stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _make_folders(path: str) -> None:
    if not _exists(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            _mkdir(path)


def _delete(path: str) -> None:
    if _exists(path) and stat.S_ISDIR(_lstat(path).st_mode):
        for name in _listdir(path):
            _delete(os.path.join(path, name))
        _rmdir(path)
    elif _exists(path):
        _remove(path)
