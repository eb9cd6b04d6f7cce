"""Says which versions of jax have a name that this one lacks. `benchmarks/removed_names.py` writes the table."""

import json
import re
from pathlib import Path

import jax

from tpulint.worker.compat.version import OLDEST, jax_version

_NOT_IMPORTED = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")


def _missing_name(error: BaseException) -> str:
    if isinstance(error, AttributeError):
        return f"{getattr(error.obj, '__name__', '')}.{error.name}"
    if isinstance(error, ModuleNotFoundError):
        return error.name or ""
    match = _NOT_IMPORTED.match(str(error)) if isinstance(error, ImportError) else None
    return f"{match[2]}.{match[1]}" if match else ""


def removed_name_advice(error: BaseException) -> str:
    """Empty unless the error is about such a name."""
    name = _missing_name(error)
    if not name.startswith("jax."):
        return ""
    table = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    last = next((version for version, names in table.items() if name in names.split()), None)
    if not last or jax_version(last) >= jax_version():
        return ""
    fact = f"jax has `{name}` up to {last}, and this is {jax.__version__}"
    if jax_version(last) < jax_version(OLDEST):
        return f"{fact}: replace it, since tpulint needs jax {OLDEST} or later"
    return f"{fact}: replace it, or name an interpreter that has jax {last} with --python"
