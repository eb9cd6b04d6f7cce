"""Reads the suite's four file formats into flat records."""

import csv
import io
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

FORMATS = "detailed.json, summary.csv, metrics_report.jsonl, or a tab-separated t_*.csv or t_*.tsv"
_LEGACY_TABLE = re.compile(r"t_(\w+)_[A-Z0-9]+\.[ct]sv")
_NAMES = ("detailed.json", "summary.csv", "metrics_report.jsonl")
_LARGEST_FILE = 2**28


@dataclass(frozen=True)
class Result:
    """One case of one benchmark. Its parameters, metrics and device share one table, as in `summary.csv`."""

    file: str
    benchmark: str
    values: Mapping[str, Any]

    def text(self, key: str) -> str:
        value = self.values.get(key)
        return "" if value is None else str(value).strip()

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
        if name in _NAMES or _LEGACY_TABLE.fullmatch(name)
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
        results = list(_parse(data.decode("utf-8-sig").lstrip(), file))
        if not results:
            raise ValueError("it holds no result")
    except (ValueError, RecursionError, csv.Error) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise UsageError(f"cannot use {file}: {cause}. Pass the benchmark suite's {FORMATS}.") from None
    return results


def _parse(text: str, file: str) -> Iterator[Result]:
    if text.startswith("["):
        return _detailed(text, file)
    return _report(text, file) if text.startswith("{") else _table(text, file)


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
        yield Result(file, name, params | metrics | device)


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
        yield Result(file, name, dimensions | metrics)


def _table(text: str, file: str) -> Iterator[Result]:
    is_legacy = "\t" in text.partition("\n")[0]
    rows = csv.DictReader(io.StringIO(text, newline=""), delimiter="\t" if is_legacy else ",")
    named = _LEGACY_TABLE.fullmatch(os.path.basename(file))
    if rows.fieldnames and not is_legacy and "benchmark" not in rows.fieldnames:
        raise ValueError("it is neither JSON nor a table with a 'benchmark' column")
    for row in rows:
        if None in row or None in row.values():
            raise ValueError(f"line {rows.line_num} has more or fewer cells than the header")
        # A legacy table names its benchmark in a column only if a metrics report was written too.
        name = row.get("benchmark") or row.get("test_name") or (named and named[1])
        if not name:
            raise ValueError(
                f"line {rows.line_num} names no benchmark, and the file's name is not t_<benchmark>_<ID>.csv"
            )
        yield Result(file, name, row)
