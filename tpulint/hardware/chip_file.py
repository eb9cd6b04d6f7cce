"""A chip file: JSON that names a base chip and the figures that differ from it."""

import json
import os
import typing
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError, suggest
from tpulint.base.paths import display_path
from tpulint.hardware.chips import Chip, is_chip_name, published_chip

FORMAT_VERSION = 1
FIGURES = {
    name: kind
    for name, kind in typing.get_type_hints(Chip).items()
    if kind in (bool, int, float, int | None, float | None) and name not in ("devices", "slices")
}
"""The figures that a chip file can set, each for one device. How many devices there are follows from the slice."""
MEASURED = "measured: "
_KEYS = ("version", "base", "notes", *FIGURES)
_EXAMPLE = f'{{"version": {FORMAT_VERSION}, "base": "v5e", "hbm_rate": 700e9}}'
_LARGEST_FILE = 2**20
# The least values catch a figure that was written in GB/s or TFLOP/s.
_LEAST = {"_flops": 1e6, "_rate": 1e6, "_bytes": 2**16}
_MOST, _MOST_COUNT = 1e21, 2**16


def find_chip(name: str | os.PathLike[str], folder: Path | None = None) -> Chip:
    """By its name, or from a chip file, whose path is relative to `folder`. A name wins over a file."""

    path = Path(os.path.abspath((folder or Path()) / os.path.expanduser(name)))
    if not isinstance(name, str):
        return read_chip_file(path)
    if not is_chip_name(name) and (os.path.isfile(path) or "." in name or os.path.dirname(name)):
        return read_chip_file(path)
    return published_chip(name)


def read_chip_file(path: Path) -> Chip:
    try:
        return replace(chip_from(_load(path)), file=path)
    except UsageError as error:
        raise UsageError(f"chip file {display_path(path)}: {error}") from None


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"cannot read it: {cause}. `tpulint chips` lists the chips that need no file.") from None
    if len(data) > _LARGEST_FILE:
        raise UsageError("it is too large to be one. `tpulint calibrate` makes one from benchmark results.")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not JSON ({error}). A chip file looks like {_EXAMPLE}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise UsageError(f"it sets {key!r} twice. Keep one.")
        table[key] = value
    return table


def chip_from(table: Any) -> Chip:
    if not isinstance(table, dict):
        raise UsageError(
            f"expected an object such as {_EXAMPLE}. `tpulint calibrate` makes one from benchmark results."
        )
    _check_version(table)
    for key in table:
        if key not in _KEYS:
            raise UsageError(f"unknown key {key!r}.{suggest(key, _KEYS)} The keys are {', '.join(_KEYS)}.")
    if not isinstance(table.get("base"), str):
        raise UsageError('"base" must name the chip that gives the other figures, as in "base": "v5e".')
    notes = table.get("notes", [])
    if not isinstance(notes, list) or not all(isinstance(note, str) for note in notes):
        raise UsageError('"notes" must be a list of strings, such as ["..."].')
    base = published_chip(table["base"])
    figures = {name: _figure(name, table[name]) for name in FIGURES if name in table}
    if "hbm_bytes" in figures and "usable_hbm_bytes" not in figures:
        usable = figures["hbm_bytes"][0] * min(1, base.usable_hbm_bytes / base.hbm_bytes)
        figures["usable_hbm_bytes"] = usable, f"assumed to be the same share as on {base.name}"
    return replace(base.with_figures(**figures), caveat=" ".join(filter(None, [base.caveat, *notes])))


def _check_version(table: Mapping[str, Any]) -> None:
    if "version" not in table:
        raise UsageError(f'it has no format version. If it is a chip file, add "version": {FORMAT_VERSION}.')
    version = table["version"]
    if type(version) is not int or version < 1:
        raise UsageError(f'"version" is that of the format, not {_shown(version)}. Write "version": {FORMAT_VERSION}.')
    if version > FORMAT_VERSION:
        raise UsageError(
            f"it has format version {version}, and this tpulint reads up to {FORMAT_VERSION}. "
            "Upgrade tpulint, or make the file again with `tpulint calibrate`."
        )


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:40]}..."


def _figure(name: str, entry: Any) -> tuple[Any, str]:
    if not isinstance(entry, dict):
        return _value(name, entry), "set by hand"
    if entry.keys() != {"value", "measured"} or not isinstance(entry["measured"], str):
        raise UsageError(f'"{name}" must be a plain value, or {{"value": ..., "measured": "how"}}.')
    return _value(name, entry["value"]), MEASURED + entry["measured"]


def _value(name: str, value: Any) -> Any:
    kinds = typing.get_args(FIGURES[name]) or (FIGURES[name],)
    if kinds[0] is bool:
        if not isinstance(value, bool):
            raise UsageError(f'"{name}" must be true or false, not {_shown(value)}.')
        return value
    if value is None and type(None) in kinds:
        return None
    least = next((least for suffix, least in _LEAST.items() if name.endswith(suffix)), None)
    if least:
        most, expected = _MOST, f"a number from {least:g} to {_MOST:g}, in plain units (700 GB/s is 700e9)"
    elif kinds[0] is int:
        least, most = int(name != "sparse_cores"), _MOST_COUNT
        expected = f"a whole number from {least} to {most}"
    else:
        least, most, expected = 0, _MOST, "a number that is not negative"
    if type(value) not in (int, float) or not least <= value <= most or (kinds[0] is int and value % 1):
        raise UsageError(f'"{name}" must be {expected}, not {_shown(value)}.')
    return kinds[0](value)


def chip_file_text(table: Mapping[str, Any]) -> str:
    return json.dumps({"version": FORMAT_VERSION, **table}, indent=2) + "\n"


def write_chip_file(path: Path, text: str) -> None:
    """Replaces nothing but a chip file or an empty file, and that in one step."""
    real = Path(os.path.realpath(path))
    if os.path.lexists(real) and not _is_replaceable(real):
        raise UsageError(f"{path} is not a chip file that this tpulint reads, so it was left alone. Use another -o.")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(real, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Use another -o.") from None


def _is_replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (path.stat().st_size == 0 or bool(read_chip_file(path)))
    except UsageError:
        return False
