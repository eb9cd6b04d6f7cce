"""Finds the function behind a console script, whether or not the project is installed."""

import contextlib
import os
import re
import sys
import tomllib
from pathlib import Path

_WRAPPER = re.compile(r"^from ([\w.]+) import (\w+)$.*sys\.exit\((\2[\w.]*)\(\)\)", re.MULTILINE | re.DOTALL)
_LONGEST_WRAPPER = 4096


def declared_scripts(root: Path) -> dict[str, str]:
    """By name, each `module:function` in the folder's `pyproject.toml`."""
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        table = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8-sig"))
        scripts = table.get("tool", {}).get("poetry", {}).get("scripts", {}) | table.get("project", {}).get(
            "scripts", {}
        )
        return {name: re.sub(r"\s|\[.*", "", text) for name, text in scripts.items() if isinstance(text, str)}
    return {}


def installed_script(name: str, folder: Path) -> str | None:
    """The `module:function` that an installer's wrapper of this name calls."""
    local = [str(parent / each / "bin") for parent in (folder, *folder.parents) for each in (".venv", "venv")]
    for place in (*local, *os.get_exec_path(), os.path.dirname(sys.executable)):
        with contextlib.suppress(OSError, ValueError), open(Path(place, name), encoding="utf-8") as file:
            if wrapper := _WRAPPER.search(file.read(_LONGEST_WRAPPER)):
                return f"{wrapper[1]}:{wrapper[3]}"
    return None


def module_file(module: str, folder: Path) -> Path | None:
    """The source that `-m module` or `module:function` starts in, if it lies in this folder."""
    base = folder.joinpath(*module.partition(":")[0].split("."))
    options = (Path(f"{base}.py"), base / ("__init__.py" if ":" in module else "__main__.py"))
    return next(filter(os.path.isfile, options), None)
