"""Finds the project's Python."""

import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path

from tpulint.base.errors import UsageError


def _python_in(environment: Path) -> str | None:
    options = (environment / name for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    return next((str(path) for path in options if os.path.isfile(path)), None)


def _has_jax(environment: Path) -> bool:
    return any(environment.glob("lib/python3*/*-packages/jax"))


def _environments_around_hook() -> list[Path]:
    """pre-commit activates the hook's own environment, so only the PATH still shows the one that was active.

    Any other Python on it counts if it has jax, as a container's may. So does the one that runs pre-commit, which is
    the project's when an editor commits for a team that uses conda or Poetry.
    """
    prefixes = [Path(folder).parent for folder in os.get_exec_path() if os.path.isabs(folder)]
    found = [prefix for prefix in prefixes if os.path.exists(prefix / "pyvenv.cfg") or _has_jax(prefix)]
    with contextlib.suppress(OSError):
        parent = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().partition(b"\0")[0])
        found += filter(_has_jax, [Path(os.path.abspath(parent)).parent.parent])
    return found


def _last_resort() -> str:
    """The hook's environment has no jax, unless the user adds it. The Python that it was made from may."""
    is_bare_hook = os.environ.get("PRE_COMMIT") and not importlib.util.find_spec("jax")
    return (is_bare_hook and _python_in(Path(sys.base_prefix))) or sys.executable


def how_to_get_jax() -> str:
    """For when none of the candidates has it."""
    if os.environ.get("PRE_COMMIT"):
        return (
            "Name the project's environment with `python` in [tool.tpulint]. If it has none, give the hook a jax of "
            "its own with `additional_dependencies: [flax]` in .pre-commit-config.yaml."
        )
    return "Install jax there, or name the project's interpreter with --python."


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
        own = Path(sys.prefix).resolve()
        environments = [each for each in (*environments, *_environments_around_hook()) if each.resolve() != own]
    found = filter(None, map(_python_in, environments))
    return tuple(dict.fromkeys([*found, _last_resort()]))
