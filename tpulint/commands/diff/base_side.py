"""Prices the base, or recalls what it cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tpulint.base.dependencies import Dependencies
from tpulint.commands.diff.base_tracing import trace_base
from tpulint.commands.diff.records import BaseSide
from tpulint.commands.diff.repository import Base
from tpulint.session import cache
from tpulint.session.config import Config
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.progress import Progress
from tpulint.session.session import Selection
from tpulint.session.target import Target


def base_side(
    base: Base, selection: Selection, config: Config, head: Sequence[Target], progress: Progress
) -> tuple[BaseSide, Dependencies | None]:
    """It is kept under git's hash of the base's content, so a second run checks nothing out."""
    settings = config.settings_for(selection.folder)
    folder = cache.cache_folder(settings)
    assert folder
    every = {each.file: each for each in (settings, *(config.settings_for(target.path) for target in head))}
    measures = [replace(s.for_one_file(), targets=s.targets, commands=s.commands) for s in every.values()]
    pythons = candidate_interpreters(settings.python, settings.root)
    entry = cache.entry_for(
        folder, base.root, base.tree, selection, config.options.get("exclude"), config.overrules_chip, measures, pythons
    )
    if kept := cache.load(entry):
        return cast(BaseSide, kept[0]), kept[1]
    side, read = trace_base(base, selection, config, folder, progress)
    if read is not None:
        cache.store(entry, read, side)
    return side, read
