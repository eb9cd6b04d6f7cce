"""Makes targets of what the settings declare."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpulint.base.errors import UsageError
from tpulint.session.config import Config
from tpulint.session.scripts import parse_command, path_of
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
                script = parse_command(declared.command, str(declared.folder))
            except UsageError as error:
                problems.append(f"a command in the settings cannot run: {error}")
                continue
            if every or path_of(script).is_relative_to(path):
                targets[declared] = Target(path_of(script), config.on_chip(settings, declared.tpu), script=script)
    return list(targets.values())
