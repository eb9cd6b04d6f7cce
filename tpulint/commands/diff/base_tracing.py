"""Lints the base in its checkout, and gives the result the working tree's paths."""

import contextlib
import dataclasses
import difflib
import functools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tpulint.base.dependencies import MISSING, NOT_PATHS, Dependencies, state_of
from tpulint.base.errors import UsageError
from tpulint.base.paths import CHECKOUT_VARIABLE, display_path
from tpulint.commands.diff.checkout import Checkout, checked_out
from tpulint.commands.diff.edits import Edits
from tpulint.commands.diff.environment import same_interpreter, variables_set
from tpulint.commands.diff.new_findings import as_known, each_alone
from tpulint.commands.diff.records import BaseSide
from tpulint.commands.diff.repository import REPOSITORY_VARIABLES, Base
from tpulint.protocol.observations import Script
from tpulint.session import cache
from tpulint.session.config import Config
from tpulint.session.progress import Progress
from tpulint.session.scripts import path_of
from tpulint.session.session import Selection, Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target
from tpulint.source.text import read_or_empty

_LEAST_LIKENESS = 0.5


def trace_base(
    base: Base, selection: Selection, config: Config, cache_folder: str, progress: Progress
) -> tuple[BaseSide, Dependencies | None]:
    """Also gives what the result depends on besides the base's content, if it may be kept."""
    interpreter = same_interpreter(config.settings_for(selection.folder))
    progress.doing(f"Checking out {base.label}")
    with checked_out(base, cache_folder) as checkout:
        scripts = [path_of(script) for script in selection.scripts if not script.is_module]
        places = {str(path): _place_at_base(Path(os.path.abspath(path)), base, checkout) for path in selection.paths}
        places |= {str(path): _place_at_base(path, base, checkout) for path in scripts}
        own, here = _selection_at_base(selection, places, checkout), checkout.counterpart(Path.cwd())
        is_in_place = all(place == checkout.counterpart(path) for path, place in places.items())
        is_in_place &= {*own.calls.values()} <= {*map(tuple, selection.calls.values()), ()}
        top = checkout.counterpart(selection.folder)
        here.mkdir(parents=True, exist_ok=True)
        variables = {CHECKOUT_VARIABLE: json.dumps([str(base.root), str(checkout.folder)]), "PWD": str(here)}
        variables |= interpreter | {"TPULINT_CACHE_DIR": cache_folder}
        with variables_set(dict.fromkeys(REPOSITORY_VARIABLES) | variables), contextlib.chdir(here):
            base_config = _BaseConfig(config, checkout)
            with progress.stage(f"At {base.label}"), Session(base_config, progress) as session:
                settings, targets = base_config.settings_for(top), _targets(session, own)
                report = session.lint(targets, settings)
            if report.interrupted:
                raise KeyboardInterrupt
            read = read_by(targets) if is_in_place else None
            known = tuple(as_known(each, report.sources) for each in each_alone(report.findings))
        read = read if read is None else _beyond_the_commit(read, checkout)
    every = [settings, *(target.settings for target in targets)]
    side = BaseSide(
        report.targets,
        known,
        tuple(dict.fromkeys(entry for each in every for entry in each.accept)),
        frozenset(str(each.file) for each in every if each.file),
        {path: str(place) for path, place in places.items() if place},
    )
    side = cast(BaseSide, _restored(side, checkout))
    return side._replace(targets=tuple(replace(each, path=display_path(each.path)) for each in side.targets)), read


def _place_at_base(path: Path, base: Base, checkout: Checkout) -> Path | None:
    """A file that the user names may have been moved there."""
    if (same := checkout.counterpart(path)).exists() or not path.is_file():
        # A link back to what git ignores would compare that with itself.
        return same if same.exists() and same.resolve().is_relative_to(checkout.folder) else None

    def likeness(other: Path) -> float:
        return difflib.SequenceMatcher(None, other.read_bytes().split(b"\n"), path.read_bytes().split(b"\n")).ratio()

    gone = (checkout.counterpart(each) for each in base.changed_paths(only="D") if each.endswith(path.suffix))
    best = max(((likeness(each), each) for each in gone if each.is_file()), default=None)
    return best[1] if best and best[0] >= _LEAST_LIKENESS else None


def _selection_at_base(selection: Selection, places: dict[str, Path | None], checkout: Checkout) -> Selection:
    def moved(script: Script) -> Script:
        command = list(map(checkout.moved, script.command))
        if not Path(os.path.abspath(script.folder)).is_relative_to(checkout.root):
            # It runs outside the repository, so its relative paths lead to the working tree too.
            command = [_from_outside(word, script.folder, checkout) for word in command]
        if not script.is_module:
            folder = checkout.counterpart(script.folder or os.curdir)
            command[0] = os.path.relpath(str(places[str(path_of(script))]), folder)
        environment = tuple((name, checkout.moved(value)) for name, value in script.environment)
        return replace(script, command=tuple(command), folder=checkout.moved(script.folder), environment=environment)

    found = {path: place for path in selection.paths if (place := places[str(path)])}
    return selection._replace(
        paths=[str(place) for place in found.values()],
        calls={place: _calls_at_base(selection, Path(os.path.abspath(path)), place) for path, place in found.items()},
        scripts=[moved(script) for script in selection.scripts if script.is_module or places[str(path_of(script))]],
        names=selection.names if found else (),
    )


def _from_outside(word: str, folder: str, checkout: Checkout) -> str:
    option, equals, value = word.rpartition("=")
    place = checkout.counterpart(os.path.join(folder, value))
    return f"{option}{equals}{place}" if place.is_relative_to(checkout.folder) and os.path.exists(place) else word


def _calls_at_base(selection: Selection, path: Path, place: Path) -> tuple[str, ...]:
    """With the names that the file had then."""
    if not (calls := selection.calls.get(path)):
        return ()
    renames = Edits({str(path): read_or_empty(str(place))}, {str(path): read_or_empty(str(path))}).renames
    old_names = {new: old for old, new in renames.items()}
    return tuple(re.sub(r"\w+", lambda word: old_names.get(word[0], word[0]), call) for call in calls)


def _targets(session: Session, selection: Selection) -> list[Target]:
    """A name that the base's settings lack, or `--data` for a command that it lacks, is no error there."""
    parts = [selection._replace(names=[name], scripts=()) for name in selection.names]
    parts.append(selection._replace(names=(), paths=() if selection.names else selection.paths))
    targets = []
    for part in parts:
        for attempt in (part, part._replace(data="")):
            with contextlib.suppress(UsageError):
                targets += session.targets(attempt)
                break
    return targets


class _BaseConfig(Config):
    """What to trace, and on which chip, is the base's own choice. How to trace and judge it is the working tree's."""

    def __init__(self, head: Config, checkout: Checkout) -> None:
        self._head, self._checkout = head, checkout
        file = head.file and checkout.counterpart(head.file)
        is_usable = not file or file.is_relative_to(checkout.folder)
        super().__init__({key: head.options[key] for key in ("tpu", "exclude") if key in head.options})
        self.file, self.isolated = file if is_usable else None, head.isolated or not is_usable

    def settings_for(self, path: Path) -> Settings:
        folder = path if path.is_dir() else path.parent
        if folder not in self._by_folder:
            self._by_folder[folder] = self._mixed(folder)
        return self._by_folder[folder]

    def _mixed(self, folder: Path) -> Settings:
        checkout, moved = self._checkout, self._checkout.counterpart
        head = self._head.settings_for(Path(checkout.restored(str(folder)), "_"))
        ignores = tuple((moved(top), pattern, codes) for top, pattern, codes in head.per_file_ignores)
        if own := self._own(folder):
            mixed = replace(head, root=own.root, file=own.file, targets=own.targets, commands=own.commands)
            mixed = replace(mixed, exclude=own.exclude, accept=own.accept)
            mixed = mixed if self.overrules_chip else replace(mixed, tpu=own.tpu)
        else:
            # The change that adopts tpulint has the same targets on both sides.
            mixed = replace(
                head,
                root=moved(head.root),
                file=None,
                accept=(),
                exclude=tuple((moved(top), pattern) for top, pattern in head.exclude),
                targets=tuple(each._replace(file=moved(each.file)) for each in head.targets),
                commands=tuple(each._replace(folder=moved(each.folder)) for each in head.commands),
            )
        commands = tuple(each._replace(command=checkout.moved(each.command)) for each in mixed.commands)
        return replace(mixed, commands=commands, per_file_ignores=ignores)

    def _own(self, folder: Path) -> Settings | None:
        """None also if they cannot be read, since the change may be what mends them."""
        with contextlib.suppress(UsageError):
            excluded = {"exclude": self.options.get("exclude", [])}
            own = self._load(folder).updated(excluded, Path.cwd(), str)
            if own.file and own.file.is_relative_to(self._checkout.folder):
                return own
        return None


def read_by(targets: Sequence[Target]) -> Dependencies | None:
    """What their results in the cache depend on. None if one is not there."""
    read: Dependencies = {}
    state_now = functools.cache(state_of)
    for target in targets:
        if not ((entry := target.cache_entry()) and (kept := cache.load(entry, state_now))):
            return None
        read |= kept[1]
    return read


def _beyond_the_commit(read: Dependencies, checkout: Checkout) -> Dependencies:
    """The libraries, the environment, and the files that git does not track."""
    beyond: Dependencies = {}
    for (kind, name), state in read.items():
        if kind in NOT_PATHS:
            # As the user has them, which is how the next run will ask. Git's answers are about the commit.
            beyond |= {} if kind == "git" else {(kind, name): state_of(kind, name)}
        elif not Path(name).is_relative_to(checkout.folder.parent):
            beyond[kind, name] = state
        elif not Path(real := os.path.realpath(name)).is_relative_to(checkout.folder.parent):
            beyond[kind, real] = state_of(kind, real)
        elif state == MISSING:
            beyond["presence", checkout.restored(name)] = state_of("presence", checkout.restored(name))
    return beyond


def _restored(value: Any, checkout: Checkout) -> Any:
    if isinstance(value, str):
        return checkout.restored(value)
    if isinstance(value, dict):
        return {key: _restored(each, checkout) for key, each in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return getattr(type(value), "_make", type(value))([_restored(each, checkout) for each in value])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_restored(vars(value), checkout))
    return value
