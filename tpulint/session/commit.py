"""Tells which of a project's targets a commit bears on."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tpulint.base.dependencies import SETTINGS_SUFFIXES, state_of
from tpulint.session import cache
from tpulint.session.files import SOURCE_SUFFIXES, is_python_file
from tpulint.session.session import Selection, Session
from tpulint.session.target import Target

_NEVER_INPUTS = (".md", ".rst", ".png", ".jpg", ".svg", ".pdf")


def targets_of_commit(session: Session, changed: Selection) -> list[Target]:
    """Those of the source files that changed, with the declared ones; and all that read a file that changed."""
    sources = [path for path in changed.paths if _is_source(path)]
    own = session.targets(changed._replace(paths=sources)) if sources or changed.scripts else []
    if session.config.settings_for(changed.folder).no_trace:
        return own
    roots = {str(session.config.settings_for(Path(os.path.abspath(path))).root) for path in changed.paths}
    others = Session(session.config).targets(Selection(sorted(roots), in_hook=True))
    linted = {target.path for target in own}
    return own + list(_readers(changed.paths, (target for target in others if target.path not in linted)))


def _is_source(path: str) -> bool:
    return is_python_file(path) or (os.path.isdir(path) and not os.path.islink(path))


def _readers(changed: Sequence[str], candidates: Iterable[Target]) -> Iterator[Target]:
    """By what each read when it was last linted. One whose code is newer than that is judged by its text."""
    paths = set(map(os.path.abspath, changed))
    reached, folders = paths | set(map(os.path.realpath, paths)), set(map(os.path.dirname, paths))
    inputs = [path for path in paths if not path.endswith(_NEVER_INPUTS)]
    for target in candidates if inputs else ():
        read, root = cache.inputs_of(target.cache_entry()) or {}, str(target.settings.root)
        ours = [(kind, name) for kind, name in read if kind != "stamp" and name.startswith(root)]
        listed = {name for kind, name in ours if kind == "entries"}
        opened = {each for _, name in ours for each in (name, os.path.realpath(name))}
        if opened & reached or listed & folders:
            yield target
        elif target.script:
            # An older record does not say what the command reads now.
            yield from [target] * (not read or any(state_of(*key) != read[key] for key in read if key[0] != "git"))
        elif _may_read(target, inputs):
            sources = [key for key in ours if key[1].endswith(SOURCE_SUFFIXES)]
            yield from [target] * (not sources or any(state_of(*key) != read[key] for key in sources))


def _may_read(target: Target, paths: list[str]) -> bool:
    """A declared target may read anything. Another file must at least name it, or its kind, as in `f"{name}.yaml"`."""
    if target.settings.targets_in(target.path):
        return True
    others = [Path(path) for path in paths if not path.endswith(".py")]
    names = ["tpulint_targets", *(path.suffix if path.suffix in SETTINGS_SUFFIXES else path.name for path in others)]
    with contextlib.suppress(OSError):
        text = target.path.read_bytes()
        return any(os.fsencode(name) in text for name in names)
    return False
