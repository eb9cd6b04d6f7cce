"""Tells which of a project's targets a commit bears on, beyond the source files that it changes."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator

from tpulint.session import cache
from tpulint.session.target import Target

_PROSE = (".md", ".rst", ".png", ".jpg", ".svg", ".pdf")


def readers_of(changed: Collection[str], candidates: Iterable[Target]) -> Iterator[Target]:
    """By what each read when it was last linted. One that never was is judged by its text."""
    paths = set(map(os.path.abspath, changed))
    reached = paths | set(map(os.path.realpath, paths))
    folders = set(map(os.path.dirname, paths))
    inputs = [path for path in paths if not path.endswith(_PROSE)]
    for target in candidates:
        read = cache.inputs_of(target.cache_entry())
        if read is None:
            is_reader = bool(inputs) and _may_read(target, inputs)
        else:
            names = {name for kind, name in read if kind != "stamp"}
            listed = {name for kind, name in read if kind == "entries"}
            ours = (name for name in names if name.startswith(str(target.settings.root)))
            is_reader = not (reached.isdisjoint({*names, *map(os.path.realpath, ours)}) and folders.isdisjoint(listed))
        if is_reader:
            yield target


def _may_read(target: Target, paths: list[str]) -> bool:
    """A declared target may read anything. Another file must at least name it."""
    if target.calls or not target.is_file:
        return True
    names = ["tpulint_targets", *(os.path.basename(path) for path in paths if not path.endswith(".py"))]
    with contextlib.suppress(OSError):
        text = target.path.read_bytes()
        return any(os.fsencode(name) in text for name in names)
    return False
