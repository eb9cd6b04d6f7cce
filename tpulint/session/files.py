"""Turns the paths on the command line into the files to lint."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import suggest
from tpulint.base.paths import display_path, matches
from tpulint.diagnostics.report import FileRemark
from tpulint.session.config import Config
from tpulint.session.settings import Settings

SOURCE_SUFFIXES = (".py", ".ipynb")
_NEVER_WALKED = {"__pycache__", "__pypackages__", "node_modules", "site-packages", "venv"}
_BUILT = {"_build", "dist"}


class Collected(NamedTuple):
    files: dict[Path, bool]
    """Each with whether the user named it."""
    problems: list[str]
    """What is wrong with the paths that lead nowhere."""
    skipped: list[FileRemark]


def collect_files(paths: Sequence[str], config: Config, *, with_declared: bool) -> Collected:
    skipped: dict[Path, str] = {}
    files: dict[Path, bool] = {}
    problems: list[str] = []
    for text in paths:
        path = Path(os.path.abspath(text))
        if not os.path.exists(path):
            problems.append(_missing(path, text))
            continue
        settings = config.settings_for(path)
        if path.is_dir():
            for file in _walk(path, config, problems, skipped):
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
    reached = {folder for real in unique for folder in real.parents} if skipped else set()
    remarks = [
        FileRemark(display_path(path), "not looked at", f"{display_path(path)} ({why})")
        for path, why in sorted(skipped.items())
        # Its files may have been named too, or met by their real paths.
        if Path(os.path.realpath(path)) not in reached
    ]
    return Collected({file: files[file] for file in sorted(unique.values())}, problems, remarks)


def is_python_file(path: str) -> bool:
    """By its suffix, or by its first line if it has none."""
    if not Path(path).suffix and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return (first := file.readline(200)).startswith(b"#!") and b"python" in first
    return path.endswith(SOURCE_SUFFIXES)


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


def _walk(top: Path, config: Config, problems: list[str], skipped: dict[Path, str]) -> Iterator[Path]:
    def complain(error: OSError) -> None:
        problems.append(f"cannot list {display_path(error.filename)}: {error.strerror}. Leave it out with --exclude.")

    ignored = _git_ignored(top)
    for name, folders, names in os.walk(top, onerror=complain):
        folder = Path(name)
        settings = config.settings_for(folder)
        children, folders[:] = [folder / child for child in folders], []
        for child in children:
            if (
                child.name in _NEVER_WALKED
                or _is_environment(child)
                or child in ignored
                or _is_excluded(child, settings)
            ):
                continue
            if child.name.startswith(".") or child.name in _BUILT:
                if child.name != ".ipynb_checkpoints" and _holds_source(child):
                    skipped[child] = "a hidden or build folder: name it to lint it"
            elif os.path.islink(child):
                skipped[child] = "a linked folder: name it to lint it"
            else:
                folders.append(child.name)
        # With no suffix, a broken link may have been a folder's.
        for file in (folder / child for child in names if child.endswith(SOURCE_SUFFIXES) or "." not in child):
            if file in ignored or _is_excluded(file, settings):
                continue
            if os.path.islink(file) and not os.path.exists(file):
                skipped[file] = "a broken link"
            elif file.suffix and os.path.isfile(file):
                yield file
            elif file.suffix:
                skipped[file] = "not a file that can be read"


def _holds_source(folder: Path) -> bool:
    """At its top, since such a folder can be very large."""
    try:
        return any(name.endswith(SOURCE_SUFFIXES) for name in os.listdir(folder))
    except OSError:
        return False


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
