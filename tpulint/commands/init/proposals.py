"""The commands that may train the project, the likeliest first."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.commands.init.readme import Mention, mentions_in
from tpulint.session.entry_points import declared_scripts
from tpulint.session.scripts import parse_command, source_of
from tpulint.source.syntax import is_main_guard
from tpulint.source.text import Unreadable, read_source

_TRAINS = re.compile(r"train|fine_?-?tun|^fit")
_GENERAL = re.compile(r"(__)?(main|run|launch|cli|experiment)(__)?")
_OTHER_WORK = re.compile(
    r"(^|[_-])(tests?|eval\w*|download|prepare|preprocess|convert|benchmark|sample|plot|utils?)($|[_-])"
)


class Proposal(NamedTuple):
    command: str
    """To be run in the project's root."""
    found_in: str = ""
    filled: tuple[str, ...] = ()
    unfilled: tuple[str, ...] = ()


def proposals(root: Path, paths: Sequence[Path], files: Sequence[Path]) -> list[Proposal]:
    """For scripts among the `files`, which lie in the `paths`. Each comes once, as the README first starts it."""
    named = [(Mention(name, ""), root, "[project.scripts]") for name in declared_scripts(root)]
    mentions = [
        (mention, readme.parent, os.path.relpath(readme, root))
        for readme in _readmes(root, paths, files)
        for mention in mentions_in(readme)
    ]
    found: dict[Path, tuple[tuple[bool, int, bool], Proposal]] = {}
    for order, (mention, home, where) in enumerate([*mentions, *named]):
        if (located := _located(mention, home, root)) and (script := located[1]) in files:
            is_named = order >= len(mentions)
            weight = _weight(script, mention.command if is_named else "")
            rank = bool(mention.unfilled), is_named * 2 + (home not in (root, *paths)), weight == 1
            if weight and (script not in found or rank < found[script][0]):
                found[script] = rank, Proposal(located[0], where, mention.filled, mention.unfilled)
    for script in sorted(files, key=lambda path: len(path.parts)):
        if script not in found and _is_training_script(script):
            command = f"python {shlex.quote(Path(os.path.relpath(script, root)).as_posix())}"
            found[script] = (False, 3, _weight(script) == 1), Proposal(command, "the project's scripts")
    return [proposal for _, proposal in sorted(found.values(), key=lambda each: each[0])]


def _readmes(root: Path, paths: Sequence[Path], files: Sequence[Path]) -> Iterator[Path]:
    """In the folders above the scripts, those that the user named first."""
    above = {folder for file in files if _weight(file) for folder in file.parents if folder.is_relative_to(root)}
    for folder in sorted({root, *above}, key=lambda folder: (folder not in paths, len(folder.parts), folder)):
        with contextlib.suppress(OSError):
            yield from sorted(each for each in folder.iterdir() if each.stem.lower() == "readme" and each.is_file())


def _located(mention: Mention, home: Path, root: Path) -> tuple[str, Path] | None:
    """The command as it runs from the root, and its script."""
    probe = mention.command
    for placeholder in mention.unfilled:
        probe = probe.replace(placeholder, "x")
    # A script's bare name is prose, and not a command.
    if not re.search(r"python|\.py |\brun ", probe) and probe.partition(" ")[0] not in declared_scripts(root):
        return None
    for folder in dict.fromkeys([Path(os.path.normpath(home / mention.folder)), home, root]):
        with contextlib.suppress(UsageError):
            script = source_of(parsed := parse_command(probe, str(folder)))
            if script.is_file() and folder.is_relative_to(root):
                change = f"cd {shlex.quote(folder.relative_to(root).as_posix())} && " * (folder != root)
                # The README counts on the package being installed.
                is_in_src = parsed.is_module and script.is_relative_to(folder / "src")
                is_in_src &= "PYTHONPATH" not in dict(parsed.environment) and not parsed.command[0].startswith("src.")
                return change + "PYTHONPATH=src " * is_in_src + mention.command, script
    return None


def _weight(script: Path, name: str = "") -> int:
    """2 if its name says that it trains, 1 if it may, and 0 if it does other work."""
    stem = (script.parent.name if script.stem == "__main__" else script.stem).lower()
    if _OTHER_WORK.search(name or stem):
        return 0
    return 2 if _TRAINS.search(f"{name} {stem}") else int(bool(_GENERAL.fullmatch(script.stem)))


def _is_training_script(script: Path) -> bool:
    if script.suffix != ".py" or not (weight := _weight(script)):
        return False
    try:
        source = read_source(script)
        return any(map(is_main_guard, source.parse().body)) and (weight == 2 or "train" in source.text)
    except Unreadable:
        return False
