"""Stands in for the data files and folders that are not there. A missing config stays the error that it is."""

import builtins
import functools
import glob
import io
import json
import math
import os
import pathlib
import pickle
import re
import sys
import urllib.request
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from tpulint.base.dependencies import SETTINGS_SUFFIXES
from tpulint.worker.compat.patches import wrap
from tpulint.worker.observe.after_import import after_import
from tpulint.worker.observe.placeholders import unbacked_zeros
from tpulint.worker.observe.standins import answers, call_site
from tpulint.worker.observe.standins.graph import Node, Symbol, user_frames
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.missing import contents_of
from tpulint.worker.observe.standins.named_sizes import is_size
from tpulint.worker.runtime.frames import HOOK_FOLDERS, is_tool_file, is_user_file

_FILE_ERRORS = frozenset({"FileNotFoundError", "OSError", "IOError"})
_FEWEST_TOKENS = 2**24
_MOST_TOKENS = 2**40
_NOT_DATA = re.compile(r"config|cfg|setting|hparam", re.IGNORECASE)


class _Empty(io.BytesIO):
    """What the loaders below know for a missing file."""

    name = ""


class _AnyName(str):
    """A file in a missing folder, which is of whatever kind the script looks for."""

    def endswith(self, *_: Any) -> bool:
        return True

    def __contains__(self, part: object) -> bool:
        return True


class _Tokens(np.ndarray[Any, Any]):
    def max(self, *args: Any, **kwargs: Any) -> Any:
        """Of a whole file, it is asked for as the size of the vocabulary, which zeros would make 1."""
        if self.size < _FEWEST_TOKENS // 2:
            return super().max(*args, **kwargs)
        return np.int64(answers.model_size("vocabulary", Node("file", "the largest token")) - 1)


def _caller() -> FrameType | None:
    """The user's frame, if it made this call itself."""
    frame: FrameType | None = sys._getframe(1)
    while (
        frame and (is_tool_file(path := frame.f_code.co_filename) or "pathlib" in path) and not path.endswith("text.py")
    ):
        if is_tool_file(path) and not path.startswith(HOOK_FOLDERS) and "guard" not in path:
            return None
        frame = frame.f_back
    return frame if frame and is_user_file(frame.f_code.co_filename) else None


def _is_absent_data(path: Any) -> bool:
    if isinstance(path, Symbol | _Empty):
        return True
    if not isinstance(path, str | os.PathLike) or not (frame := _caller()) or os.access(path, os.F_OK):
        return False
    name = os.fspath(path)
    if name.endswith((*SETTINGS_SUFFIXES, ".py")):
        # A dataset's own description is missing with its whole folder.
        has_folder = os.access(os.path.dirname(name) or ".", os.F_OK)
        if has_folder or not name.endswith(".json") or _NOT_DATA.search(name):
            return False
    return not call_site.is_handled(frame, _FILE_ERRORS)


def _is_for_checkpoints(path: Any) -> bool:
    return answers.is_about_checkpoints([path, *(frame.f_code.co_name for frame in [*user_frames()][:1])])


def _name(path: Any) -> str:
    return path.name if isinstance(path, _Empty) else str(path._node if isinstance(path, Symbol) else path)


def _instead(answer: Callable[..., Any]) -> Callable[[Any], Any]:
    """Wraps a function whose first argument is a path."""

    def wrapper(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real, updated=())
        def reading(*args: Any, **kwargs: Any) -> Any:
            try:
                return (
                    real(*args, **kwargs)
                    if not (args and isinstance(args[0], Symbol | _Empty))
                    else answer(*args, **kwargs)
                )
            except OSError:
                path = args[0] if args else next(iter(kwargs.values()), None)
                if not _is_absent_data(path) or (result := answer(path, *args[1:], **kwargs)) is None:
                    raise
                return result

        return reading

    return wrapper


def _opened(path: Any, /, mode: str = "r", *_: Any, **__: Any) -> Any:
    if set(mode) & set("wax+"):
        return (io.BytesIO() if "b" in mode else io.StringIO()) if isinstance(path, Symbol) else None
    LEDGER.note(_name(path))
    if "b" in mode or _name(path).endswith((".json", ".jsonl")):
        file = _Empty()
        file.name = _name(path)
        return file
    return io.StringIO(answers.made_up_text(_name(path)))


def _contents(path: Any, /, *_: Any, **__: Any) -> Any:
    return contents_of(_name(path))


def _token_count() -> int:
    """At least as many as any count that the calling code holds, since it may check that it has enough."""
    counts = [value for frame in [*user_frames()][:2] for value in frame.f_locals.values() if is_size(value)]
    return int(max(_FEWEST_TOKENS, 2 * max((each for each in counts if each < _MOST_TOKENS), default=0)))


def _flat_file(path: Any, /, dtype: Any = np.uint8, *_: Any, shape: Any = None, **__: Any) -> Any:
    """With the dtype stated, real zeros serve, and the script's own code then decides every shape."""
    LEDGER.note(_name(path))
    shape = (_token_count(),) if shape is None else tuple(np.atleast_1d(shape).tolist())
    return unbacked_zeros(shape, np.dtype(dtype)).view(_Tokens) if math.prod(shape) < 2 * _MOST_TOKENS else None


def _listed(folder: Any, /) -> Any:
    if _is_for_checkpoints(folder):
        return []
    LEDGER.note(_name(folder))
    return [_AnyName("stand-in")]


def _globbing(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def matching(*args: Any, **kwargs: Any) -> Any:
        found, pattern = real(*args, **kwargs), os.path.join(*map(str, args[:2])) if args else ""
        if not _caller() or (found := list(found)) or _is_for_checkpoints(pattern):
            return found
        example = re.sub(r"\*\*/|\[.*?\]|[*?]", "0", pattern)
        is_data = not os.access(os.path.dirname(example) or ".", os.F_OK) or re.search(r"train|data|shard", pattern)
        if not is_data or not _is_absent_data(example):
            return found
        LEDGER.note(pattern)
        return [type(args[0])(example)]

    return matching


def _existing(real: Callable[..., Any]) -> Callable[..., Any]:
    """Data exists where the script would otherwise give up."""

    @functools.wraps(real)
    def exists(path: Any, *args: Any, **kwargs: Any) -> Any:
        if real(path, *args, **kwargs):
            return True
        frame = sys._getframe(1)
        is_insisted_on = is_user_file(frame.f_code.co_filename) and call_site.answer_that_goes_on(frame)
        if is_insisted_on and _is_absent_data(path):
            LEDGER.note(_name(path))
            return True
        return False

    return exists


def _size(path: Any, /) -> int:
    LEDGER.note(_name(path))
    return 2 * _FEWEST_TOKENS


def _mapping(real: Callable[..., Any]) -> Any:
    return staticmethod(
        lambda kind, *args, **kwargs: _instead(_flat_file)(functools.partial(real, kind))(*args, **kwargs)
    )


def _downloading(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def download(url: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return real(url, *args, **kwargs)
        except OSError:
            if not _caller():
                raise
        address = getattr(url, "full_url", url)
        if real.__name__ == "urlopen":
            LEDGER.note(address)
            return (
                io.BytesIO(answers.made_up_text(address).encode()) if address.endswith(".txt") else contents_of(address)
            )
        return contents_of(address)

    return download


def install(*, has_network: bool) -> None:
    for owner in (builtins, io):
        wrap(owner, "open", _instead(_opened))
    for owner, name in ((np, "load"), (np, "loadtxt"), (np, "genfromtxt"), (pickle, "load"), (json, "load")):
        wrap(owner, name, _instead(_contents))
    for module in ("gzip", "bz2", "lzma", "tarfile"):
        after_import(module, lambda found: wrap(found, "open", _instead(_contents)))
    wrap(np, "fromfile", _instead(_flat_file))
    wrap(np.memmap, "__new__", _mapping)
    wrap(os, "listdir", _instead(_listed))
    wrap(os.path, "getsize", _instead(_size))
    wrap(glob, "glob", _globbing)
    for name in ("glob", "rglob"):
        wrap(pathlib.Path, name, _globbing)
    for name in ("exists", "isfile", "isdir"):
        wrap(os.path, name, _existing)
    for name in ("exists", "is_file", "is_dir"):
        wrap(pathlib.Path, name, _existing)
    if not has_network:
        for name in ("urlopen", "urlretrieve"):
            wrap(urllib.request, name, _downloading)
