"""Finds the project's Python."""

import os
import shutil
import sys
from pathlib import Path

from tpulint.errors import UsageError


def _python_in(environment: Path) -> str | None:
    options = (environment / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return next((str(path) for path in options if os.path.isfile(path)), None)


def candidate_interpreters(chosen: str | None, root: Path) -> tuple[str, ...]:
    """In order. The first that has jax is used, so an explicit choice is the only candidate."""
    if chosen:
        python = _python_in(Path(chosen)) if os.path.isdir(chosen) else shutil.which(chosen)
        if not python:
            raise UsageError(
                f"there is no Python at {chosen}. Give --python an interpreter or an environment's folder."
            )
        return (os.path.abspath(python),)
    active = [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    if os.environ.get("PRE_COMMIT"):
        # pre-commit activates the hook's own environment, which lacks the project's packages.
        active = [folder for folder in active if folder.resolve() != Path(sys.prefix).resolve()]
    local = [folder / name for folder in (root, Path.cwd(), *root.parents) for name in (".venv", "venv")]
    found = filter(None, map(_python_in, active + local))
    return tuple(dict.fromkeys([*found, sys.executable]))
