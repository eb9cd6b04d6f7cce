"""Turns the paths on the command line into the files to lint."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpulint.base.errors import suggest
from tpulint.base.paths import display_path, matches
from tpulint.session.config import Config
from tpulint.session.settings import Settings

SOURCE_SUFFIXES = (".py", ".ipynb")
_NEVER_WALKED = {"__pycache__", "__pypackages__", "_build", "dist", "node_modules", "site-packages", "venv"}


def collect_files(paths: Sequence[str], config: Config, *, with_declared: bool) -> tuple[dict[Path, bool], list[str]]:
    """Each file, with whether the user named it; and what is wrong with the paths that lead nowhere."""
    files: dict[Path, bool] = {}
    problems: list[str] = []
    for text in paths:
        path = Path(os.path.abspath(text))
        if not os.path.exists(path):
            problems.append(_missing(path, text))
            continue
        settings = config.settings_for(path)
        if path.is_dir():
            for file in _walk(path, config, problems):
                files.setdefault(file, False)
        elif path.suffix not in ("", *SOURCE_SUFFIXES):
            problems.append(f"{text} is neither a Python file nor a notebook. Name a .py or .ipynb file, or a folder.")
        elif not (settings.force_exclude and _is_excluded(path, settings)):
            files[path] = True
        for file in dict.fromkeys(target.file for target in settings.targets):
            if with_declared or (path.is_dir() and file.is_relative_to(path)):
                if not file.is_file():
                    problems.append(f"a target in the settings is for {_missing(file, display_path(file))}")
                elif not _is_excluded(file, settings):
                    files.setdefault(file, False)
    unique: dict[Path, Path] = {}
    for file in sorted(files, key=lambda file: (not files[file], file.is_symlink(), file)):
        unique.setdefault(file.resolve(), file)
    return {file: files[file] for file in sorted(unique.values())}, list(dict.fromkeys(problems))


def _missing(path: Path, text: str) -> str:
    siblings = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
    return f"{text}: no such file or folder.{suggest(path.name, siblings) or ' Check the path.'}"


def _is_excluded(path: Path, settings: Settings) -> bool:
    return any(matches(path, base, pattern) for base, pattern in settings.exclude)


def _git_ignored(folder: Path) -> set[Path]:
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return set()
    return {folder / os.fsdecode(name) for name in listed.split(b"\0") if name}


def _walk(top: Path, config: Config, problems: list[str]) -> Iterator[Path]:
    def complain(error: OSError) -> None:
        problems.append(f"cannot list {display_path(error.filename)}: {error.strerror}. Leave it out with --exclude.")

    ignored = _git_ignored(top)
    for name, folders, names in os.walk(top, onerror=complain):
        folder = Path(name)
        settings = config.settings_for(folder)
        folders[:] = [
            child
            for child in folders
            if not (child.startswith(".") or child in _NEVER_WALKED or _is_environment(folder / child))
            and folder / child not in ignored
            and not _is_excluded(folder / child, settings)
        ]
        for file in (folder / child for child in names if child.endswith(SOURCE_SUFFIXES)):
            if file.is_file() and file not in ignored and not _is_excluded(file, settings):
                yield file


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
