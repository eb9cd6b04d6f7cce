"""Finds the `pyproject.toml` that governs a path, and lays the command line over it."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.hardware.chips import Chip
from tpulint.session.settings import Settings

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")


def read_table(path: Path) -> Mapping[str, Any] | None:
    """The file's `[tool.tpulint]`, or None if it has none."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "tpulint" not in text:
            return None
        table = tomllib.loads(text).get("tool", {}).get("tpulint")
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, AttributeError, RecursionError) as error:
        raise UsageError(f"cannot read {display_path(path)}: {getattr(error, 'strerror', error)}") from None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"tool.tpulint in {display_path(path)} must be a table: write [tool.tpulint]")
    return table


def project_root(folder: Path) -> Path:
    """The nearest folder that looks like a project's, else the current one if it holds this one."""
    marked = (parent for parent in (folder, *folder.parents) if any(os.path.exists(parent / m) for m in _PROJECT_MARKS))
    return next(marked, Path.cwd() if folder.is_relative_to(Path.cwd()) else folder)


class Config:
    def __init__(
        self, options: Mapping[str, Any], file: Path | None = None, isolated: bool = False, *, itemise: bool = False
    ) -> None:
        self.options, self.isolated, self._itemise, self._here = options, isolated, itemise, Path.cwd()
        self.file = Path(os.path.abspath(file)) if file else None
        self._by_folder: dict[Path, Settings] = {}
        if self.file and read_table(self.file) is None:
            raise UsageError(f"{file} has no [tool.tpulint] table")

    @property
    def overrules_chip(self) -> bool:
        return "tpu" in self.options

    def settings_for(self, path: Path) -> Settings:
        folder = path if path.is_dir() else path.parent
        if folder not in self._by_folder:
            settings = self._load(folder).updated(self.options, self._here, lambda key: f"--{key}")
            self._by_folder[folder] = replace(settings, itemise=self._itemise)
        return self._by_folder[folder]

    def by_chip(self, path: Path) -> list[Settings]:
        """One for each chip that the file's targets name, with those targets alone. `--tpu` overrules them."""
        settings = self.settings_for(path)
        own = settings.targets_in(path)
        chips = dict.fromkeys(target.tpu for target in own)
        if self.overrules_chip or not any(chips):
            return [settings]
        return [
            replace(settings, tpu=chip or settings.tpu, targets=tuple(target for target in own if target.tpu == chip))
            for chip in chips
        ]

    def on_chip(self, settings: Settings, chip: Chip | None) -> Settings:
        """With a target's own chip, unless `--tpu` overrules it."""
        return replace(settings, tpu=chip) if chip and not self.overrules_chip else settings

    def _load(self, folder: Path) -> Settings:
        # As in ruff, a file outside any configured project takes the settings of the current folder.
        nearest = [parent / "pyproject.toml" for start in (folder, self._here) for parent in (start, *start.parents)]
        for file in [self.file] if self.file else [] if self.isolated else nearest:
            if os.path.isfile(file) and (table := read_table(file)) is not None:
                root = file.parent if folder.is_relative_to(file.parent) else project_root(folder)
                return Settings(root, file).updated(table, file.parent, lambda key: f"{key!r} in {display_path(file)}")  # noqa: B023
        return Settings(project_root(folder))
