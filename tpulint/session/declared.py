"""Makes targets of what the settings declare."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tpulint.base.errors import UsageError, suggest
from tpulint.protocol.notation import EXAMPLE
from tpulint.session.config import Config
from tpulint.session.scripts import parse_command, path_of, source_of
from tpulint.session.settings import DeclaredCommand, Settings
from tpulint.session.target import Target


def targets_of_file(path: Path, config: Config, *, named: bool) -> Iterator[Target]:
    """For each chip, its declared calls, and what the file itself yields if there are none or an entry asks for it."""
    all_calls = frozenset(name for name, _ in config.settings_for(path).calls_in(path, ()))
    for settings in config.by_chip(path):
        calls = settings.calls_in(path, ())
        is_listed = any(not target.call for target in settings.targets_in(path))
        if calls:
            yield Target(path, settings, named, calls)
        if is_listed or not calls:
            yield Target(path, settings, (named or is_listed) and not all_calls, skip=all_calls)


def declared_commands(paths: Sequence[str], config: Config, problems: list[str], *, every: bool) -> list[Target]:
    """Those whose script is one of the paths or lies in one, or else `every` one in the paths' settings."""
    targets = {}
    for path in (Path(os.path.abspath(text)) for text in paths):
        settings = config.settings_for(path)
        for declared in () if settings.no_trace else settings.commands:
            try:
                target = _target_of(declared, settings, config)
            except UsageError as error:
                problems.append(f"a command in the settings cannot run: {error}")
                continue
            if every or (target.script and source_of(target.script).is_relative_to(path)):
                targets[declared] = target
    return list(targets.values())


def targets_named(name: str, settings: Settings, config: Config) -> list[Target]:
    """A name may stand for one target on several chips."""
    found = [_target_of(each, settings, config) for each in settings.commands if each.name == name]
    for each in (each for each in settings.targets if each.name == name):
        own = replace(config.on_chip(settings, each.tpu), targets=(each,))
        found.append(Target(each.file, own, calls=own.calls_in(each.file, ())))
    if not found:
        names = [each.name for kind in (settings.commands, settings.targets) for each in kind if each.name]
        known = suggest(name, names) or (f" They have {', '.join(names)}." if names else "")
        raise UsageError(
            f"the target {name!r} calls nothing, and the settings have none of that name.{known} "
            f"Give a name, or a file and a call such as {EXAMPLE}."
        )
    return found


def _target_of(declared: DeclaredCommand, settings: Settings, config: Config) -> Target:
    # Without a folder, it shares its place in the cache with the same command on the command line.
    folder = "" if declared.folder == Path.cwd() else str(declared.folder)
    script = parse_command(declared.command, folder, declared.data)
    return Target(path_of(script), config.on_chip(settings, declared.tpu), script=script, name=declared.name)
