"""The commands that may train the project, the likeliest first."""

import ast
import contextlib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.commands.init.readme import Mention, mentions_in, mentions_in_file
from tpulint.session.entry_points import declared_scripts
from tpulint.session.scripts import parse_command, source_of
from tpulint.source.syntax import is_main_guard
from tpulint.source.text import Unreadable, read_source

_MOST_PAGES = 500
_TRAINS = re.compile(r"train|fine_?-?tun|^fit")
_GENERAL = re.compile(r"(__)?(main|run|launch|cli|experiment)(__)?")
_OTHER_WORK = re.compile(
    r"(^|[_-])(tests?|eval\w*|download|prepare|preprocess|convert|benchmark|sample|plot|install|setup)($|[_-])"
)


class Proposal(NamedTuple):
    command: str
    """To be run in the project's root."""
    found_in: str = ""
    filled: tuple[str, ...] = ()
    unfilled: tuple[str, ...] = ()


class _Source(IntEnum):
    """The more trusted first."""

    README = 0
    OTHER_GUIDE = 1
    ENTRY_POINT = 2
    SCRIPT = 3


def proposals(root: Path, paths: Sequence[Path], files: Sequence[Path]) -> list[Proposal]:
    """For scripts among the `files`, which lie in the `paths`."""
    names = declared_scripts(root)
    known, found = set(files), defaultdict[Path, list[tuple[_Source, Proposal]]](list)
    for source, where, mention in _mentions(root, paths, [file for file in files if _weight(file, root)]):
        located = _located(mention, where.parent, root, names)
        name = mention.command if source == _Source.ENTRY_POINT else ""
        if located and located[1] in known and _weight(located[1], root, name):
            shown = "the project's scripts" if source == _Source.SCRIPT else where.relative_to(root).as_posix()
            found[located[1]].append((source, Proposal(located[0], shown, mention.filled, mention.unfilled)))
    ranked = []
    for script, options in found.items():
        options.sort(key=lambda each: (bool(each[1].unfilled), each[0]))
        # A script that the guides start has arguments, so its bare name is no second try.
        own = {each.command: (source, each) for source, each in options if source == options[0][0]}
        for place, (source, each) in enumerate(list(own.values())[:2]):
            # A README starts with the usual way. Among other guides, that is the script which most of them start.
            fame = -len(options) * (source == _Source.OTHER_GUIDE)
            ranked.append(((bool(each.unfilled), source, place, _weight(script, root) == 1, fame), each))
    return [proposal for _, proposal in sorted(ranked, key=lambda each: each[0])]


def _mentions(root: Path, paths: Sequence[Path], scripts: Sequence[Path]) -> Iterator[tuple[_Source, Path, Mention]]:
    above = {folder for script in scripts for folder in script.parents if folder.is_relative_to(root)}
    for folder in sorted({root, *above}, key=lambda folder: (folder not in paths, len(folder.parts), folder)):
        source = _Source.README if folder in (root, *paths) else _Source.OTHER_GUIDE
        for readme in sorted(folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*")):
            yield from ((source, readme, mention) for mention in mentions_in_file(readme))
    for page in sorted(root.glob("doc*/**/*.md"))[:_MOST_PAGES]:
        yield from ((_Source.OTHER_GUIDE, page, mention) for mention in mentions_in_file(page))
    yield from ((_Source.ENTRY_POINT, root / "pyproject.toml", Mention(name, "")) for name in declared_scripts(root))
    for script in sorted(scripts, key=lambda path: len(path.parts)):
        if script.is_relative_to(root) and (tree := _tree_if_it_trains(script, root)):
            usage = mentions_in([ast.get_docstring(tree) or ""], script.parent)
            yield from ((_Source.OTHER_GUIDE, script, mention) for mention in usage)
            yield (
                _Source.SCRIPT,
                root / script.name,
                Mention(f"python {shlex.quote(os.path.relpath(script, root))}", ""),
            )


def _located(mention: Mention, home: Path, root: Path, names: Collection[str]) -> tuple[str, Path] | None:
    """The command as it runs from the root, and its script. `names` are the console scripts."""
    probe = mention.command
    for placeholder in mention.unfilled:
        probe = probe.replace(placeholder, "x")
    # A script's name with no option after it is prose.
    is_command = re.search(r"python[\d.]* |\.py (-|\S+=)|\brun ", probe) or probe.partition(" ")[0] in names
    if not is_command or re.search(r" (--help\w*|-h)\b", probe):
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


def _weight(script: Path, root: Path, name: str = "") -> int:
    """2 if its name says that it trains, 1 if it may, and 0 if it does other work."""
    stem = (script.parent.name if script.stem == "__main__" else script.stem).lower()
    if any(map(_OTHER_WORK.search, (name or stem, *Path(os.path.relpath(script.parent, root)).parts))):
        return 0
    return 2 if _TRAINS.search(f"{name} {stem}") else int(bool(_GENERAL.fullmatch(script.stem)))


def _tree_if_it_trains(script: Path, root: Path) -> ast.Module | None:
    with contextlib.suppress(Unreadable):
        source = read_source(script)
        trains = script.suffix == ".py" and (_weight(script, root) == 2 or "train" in source.text)
        return source.parse() if trains and any(map(is_main_guard, source.parse().body)) else None
    return None
