"""Reads the suite's four file formats into flat records."""

import csv
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.hardware.calibration.tables import NAME_COLUMNS, Misread, key_of, plain, read_table

FORMATS = "detailed.json, summary.csv, metrics_report.jsonl, or a tab-separated t_*.csv or t_*.tsv"
_LEGACY_TABLE = re.compile(r"t_(\w+)_[A-Z0-9]+\.(?i:[ct]sv)")
_NAMES = ("detailed.json", "summary.csv", "metrics_report.jsonl")
_LARGEST_FILE = 2**28


@dataclass(frozen=True)
class Result:
    """One case of one benchmark. Its parameters, metrics and device share one table, as in `summary.csv`."""

    file: str
    benchmark: str
    values: Mapping[str, Any]
    """By `key_of` their names."""

    @staticmethod
    def of(file: str, benchmark: str, values: Mapping[str, Any]) -> "Result":
        return Result(file, plain(benchmark), {key_of(key): value for key, value in values.items()})

    def text(self, key: str) -> str:
        value = self.values.get(key_of(key))
        return "" if value is None else plain(str(value))

    def number(self, key: str) -> float:
        """NaN for anything that is missing or no number."""
        try:
            return float(self.text(key))
        except ValueError:
            return math.nan


def read_results(paths: Sequence[str]) -> list[Result]:
    files = {os.path.realpath(file): file for path in paths for file in _files_at(Path(path))}
    return [result for file in files.values() for result in _read(file)]


def _files_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    found = [
        Path(folder, name)
        for folder, _, names in os.walk(path)
        for name in names
        if name.lower() in _NAMES or _LEGACY_TABLE.fullmatch(name)
    ]
    if not found:
        raise UsageError(f"{path} holds no benchmark results. tpulint looks for {FORMATS}.")
    return sorted(found)


def _read(path: Path) -> list[Result]:
    file = display_path(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    try:
        if len(data) > _LARGEST_FILE:
            raise ValueError("it is too large")
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
        results = list(_parse(text, file)) if text.strip() else []
        if not results:
            raise ValueError("it holds no result")
    except Misread as error:
        raise UsageError(f"cannot use {file}: {error}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"cannot use {file}: line {line} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise UsageError(f"cannot use {file}: {error}. Pass the benchmark suite's {FORMATS}.") from None
    return results


def _parse(text: str, file: str) -> Iterator[Result]:
    if text.lstrip().startswith("["):
        return _detailed(text, file)
    return _report(text, file) if text.lstrip().startswith("{") else _table(text, file)


def _tables_in(entry: Any, keys: Sequence[str], place: str) -> list[dict[str, Any]]:
    for key in keys:
        if not isinstance(entry, dict) or not isinstance(entry.get(key), dict):
            raise ValueError(f"{place} has no {key!r} object")
    return [entry[key] for key in keys]


def _detailed(text: str, file: str) -> Iterator[Result]:
    try:
        entries = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is broken or cut short ({error})") from None
    for number, entry in enumerate(entries, 1):
        metadata, metrics = _tables_in(entry, ("metadata", "metrics"), f"entry {number}")
        params, device = _tables_in({"device_info": {}} | metadata, ("params", "device_info"), f"entry {number}")
        if not isinstance(name := metadata.get("benchmark_name"), str):
            raise ValueError(f"entry {number} has no 'benchmark_name'")
        yield Result.of(file, name, params | metrics | device)


def _report(text: str, file: str) -> Iterator[Result]:
    if '"base"' in text and '"metrics"' not in text:
        raise ValueError("it is a chip file, which `tpulint check --tpu` takes as it is")
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
        except json.JSONDecodeError:
            raise ValueError(f"it is no list of results, and line {number} is not a whole JSON object") from None
        dimensions, metrics = _tables_in(entry, ("dimensions", "metrics"), f"line {number}")
        if not isinstance(name := dimensions.get("test_name"), str):
            raise ValueError(f"line {number} has no 'test_name'")
        yield Result.of(file, name, dimensions | metrics)


def _table(text: str, file: str) -> Iterator[Result]:
    named = _LEGACY_TABLE.fullmatch(os.path.basename(file))
    for line, values in read_table(text):
        if name := next(filter(None, map(values.get, NAME_COLUMNS)), None):
            yield Result(file, name, values)
        elif not named and not values.keys().isdisjoint(NAME_COLUMNS):
            first = next(filter(None, values.values()), "")[:40]
            raise Misread(f"line {line}, with {first!r}, names no benchmark. If it is a total or a note, delete it")
        elif named:
            # A legacy table names its benchmark in a column only if a metrics report was written too.
            yield Result(file, named[1], values)
        else:
            raise ValueError(
                f"line {line} names no benchmark: there is no 'benchmark' column, "
                "and the file's name is not t_<benchmark>_<ID>.csv"
            )
