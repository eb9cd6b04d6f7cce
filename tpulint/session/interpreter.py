"""Finds the project's Python."""

import os
import shutil
import sys
from pathlib import Path

from tpulint.base.errors import UsageError


def _python_in(environment: Path) -> str | None:
    options = (environment / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    return next((str(path) for path in options if os.path.isfile(path)), None)


def _environments_on_path() -> list[Path]:
    """Virtual ones, and any other Python that has jax, as a container's may."""
    prefixes = (Path(folder).parent for folder in os.get_exec_path() if os.path.isabs(folder))
    return [p for p in prefixes if os.path.exists(p / "pyvenv.cfg") or any(p.glob("lib/python3*/*-packages/jax"))]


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
    local = [folder / name for folder in (root, Path.cwd(), *root.parents) for name in (".venv", "venv")]
    environments = active + local
    if os.environ.get("PRE_COMMIT"):
        # pre-commit activates the hook's own environment, so only the PATH still shows the one that was active.
        own = Path(sys.prefix).resolve()
        environments = [folder for folder in (*environments, *_environments_on_path()) if folder.resolve() != own]
    found = filter(None, map(_python_in, environments))
    return tuple(dict.fromkeys([*found, sys.executable]))
