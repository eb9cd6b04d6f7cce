"""Reads a command target: what follows `tpulint run`, or a command as a README gives it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError, suggest
from tpulint.protocol.observations import Script
from tpulint.session.entry_points import declared_scripts, installed_script, module_file
from tpulint.session.files import is_python_file
from tpulint.session.shell import ASSIGNMENT, invocation_of

_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")
_PREFIXES = ("env", "time", "nohup", "exec")
_RUNNERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "rye", "conda")
_RUNNER_VALUES = re.compile(
    r"--(with.*|extra|(only-|no-)?group|python|package|index.*|name|prefix|environment)|-[pnew]"
)
_LAUNCHERS = re.compile(r"(ba|z)?sh|source|make|srun|sbatch|mpirun|mpiexec|torchrun|docker|gcloud|xpk|ssh|.*\.(ba)?sh")


def parse_command(command: str, folder: str = "", data: str = "") -> Script:
    """From one string, as it would be typed into a shell."""
    try:
        words, environment, folder = invocation_of(command, folder)
    except UsageError as error:
        raise UsageError(f"the command {' '.join(command.split())!r}: {error}.") from None
    return script_of(words, folder=folder, environment=environment, data=data)


def script_of(words: Sequence[str], *, folder: str = "", environment: Mapping[str, str] = {}, **options: Any) -> Script:
    """From a script's path, `-m` and a module, or a console script, with what a shell would take before them."""
    words, variables = list(words), dict(environment)
    _drop_launcher(words, variables)
    if words and words[0].startswith("-m"):
        words[:1] = filter(None, [words[0][2:]])
        is_module = True
    else:
        is_module = bool(words) and not _is_script(words[0], folder)
        if is_module:
            words[0] = _entry_point(words[0], Path(os.path.abspath(folder)), variables)
    if not words:
        raise UsageError("name what to run, as in: tpulint run train.py --batch 128, or tpulint run -m pytest")
    if "PYTHONPATH" in variables:
        # The interpreter starts in another folder than the script.
        entries = filter(None, variables["PYTHONPATH"].split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(os.path.abspath(os.path.join(folder, each)) for each in entries)
    # The guard is for the user to choose, and not for a project's settings.
    kept = tuple(sorted(item for item in variables.items() if not item[0].startswith("TPULINT_")))
    return Script(tuple(words), is_module, folder=folder, environment=kept, **options)


def _drop_launcher(words: list[str], variables: dict[str, str]) -> None:
    """Takes off assignments, `uv run` and `python -u`, since tpulint finds the project's interpreter itself."""
    while words:
        if ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        elif words[0] in _PREFIXES:
            del words[0]
        elif words[0] in _RUNNERS and words[1:2] == ["run"]:
            del words[:2]
            while words and words[0].startswith("-") and words[0] != "-m":
                if words[0].startswith(("--directory", "--project", "--env-file", "--cwd")):
                    raise UsageError(f"tpulint does not apply {words[0]}. Write `cd FOLDER &&` or NAME=value instead.")
                takes_value = "=" not in words[0] and _RUNNER_VALUES.fullmatch(words[0])
                words[: 2 if takes_value else 1] = ["-m"] * (words[0] == "--module")
        elif _PYTHON.fullmatch(os.path.basename(words[0])):
            del words[0]
            _drop_python_options(words, variables)
        else:
            return


def _drop_python_options(words: list[str], variables: dict[str, str]) -> None:
    while words and words[0].startswith("-") and not words[0].startswith("-m"):
        option = words.pop(0)
        if plain := re.fullmatch(r"-([uBbOqsP]+)(m.*)?", option):
            variables |= {"PYTHONOPTIMIZE": str(plain[1].count("O"))} if "O" in plain[1] else {}
            words[:0] = [f"-{plain[2]}"] * bool(plain[2])
        elif option.startswith(("-W", "-X")):
            del words[: len(option) == 2]
        else:
            raise UsageError(f"tpulint cannot run `python {option}`. Name a script, or use -m.")


def _is_script(name: str, folder: str) -> bool:
    """False if it can only be a console script."""
    path = os.path.join(folder, name)
    if name.endswith(".ipynb"):
        raise UsageError(f"{name} is a notebook. Lint it with `tpulint {name}`, or export it as a script first.")
    if _LAUNCHERS.fullmatch(os.path.basename(name)) and not is_python_file(path):
        raise UsageError(
            f"{name} is not Python, so tpulint cannot look into it. Give the Python command that it starts."
        )
    if not os.path.isfile(path) and (name.endswith(".py") or os.path.dirname(name)):
        raise _not_found(name, path)
    return os.path.isfile(path)


def _not_found(name: str, path: str, scripts: Sequence[str] = ()) -> UsageError:
    what = "a folder" if os.path.isdir(path) else "missing"
    return UsageError(f"{name} is {what}.{suggest(name, scripts)} Name a script, or use -m.")


def _entry_point(name: str, folder: Path, variables: dict[str, str]) -> str:
    root = next((each for each in (folder, *folder.parents) if os.path.isfile(each / "pyproject.toml")), folder)
    scripts = declared_scripts(root)
    if name not in scripts:
        if not (entry := installed_script(name, folder)):
            raise _not_found(name, str(folder / name), list(scripts))
        # The worker knows what this module's exit status means.
        return name if name == "pytest" else entry
    # In the project's own files, though it may not be installed, or installed as a copy.
    if home := next((each for each in (root, root / "src") if module_file(scripts[name], each)), None):
        before = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        variables["PYTHONPATH"] = os.pathsep.join((str(home), before))
    return scripts[name]


def path_of(script: Script) -> Path:
    """Where to look for its settings."""
    return Path(os.path.abspath(os.path.join(script.folder, "" if script.is_module else script.command[0])))


def source_of(script: Script) -> Path:
    """The file that it starts in. For a module that is not in sight, its folder."""
    if not script.is_module:
        return path_of(script)
    folders = [path_of(script), *map(Path, dict(script.environment).get("PYTHONPATH", "").split(os.pathsep))]
    found = (module_file(script.command[0], each) for each in (*folders, folders[0] / "src") if each.is_absolute())
    return next(filter(None, found), folders[0])
