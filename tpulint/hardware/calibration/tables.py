"""Reads a table as the benchmark suite writes it, or as a spreadsheet saves it again."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

NAME_COLUMNS = ("benchmark", "test_name")
_DELIMITERS = "\t,;"
_MOST_TITLE_ROWS = 50
_NUMBER = r"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?"
_NUMBERS = {mark: re.compile(_NUMBER.format(mark=mark, group=group)) for mark, group in (".,", ",.")}
"""By decimal mark."""


class Misread(ValueError):
    """Its message names the line and the fix."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def key_of(name: str) -> str:
    """`Tflops Per Sec` and `tflops_per_sec` are one column."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def plain(text: str) -> str:
    """Without outer spaces, and with no-break spaces and wide digits as ordinary ones."""
    return unicodedata.normalize("NFKC", text).strip()


def read_table(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and its cells by `key_of` their column, with numbers as Python writes them."""
    delimiter, header = _header(text)
    keys = [key_of(cell) for cell in header.cells]
    rows = [
        row
        for row in _rows(text, delimiter)
        if row.line > header.line and row.cells != header.cells and any(map(key_of, row.cells))
    ]
    # Excel leaves out a row's last cells if they are empty, but it ends every line.
    if rows and len(rows[-1].cells) < len(keys) and not text.endswith("\n"):
        raise Misread(f"line {rows[-1].line} has fewer cells than the header. Copy the file again, in full")
    mark = _decimal_mark(rows, delimiter)
    for line, cells in rows:
        if extra := next(filter(None, cells[len(keys) :]), None):
            raise Misread(
                f"line {line} has more cells than the header, such as {extra[:40]!r}. "
                f"Put quotes around each cell that holds {delimiter!r}"
            )
        values = dict.fromkeys(filter(None, keys), "")
        for key, cell in zip(keys, cells):
            if key and cell and values[key] not in ("", _number(cell, mark) or cell):
                raise Misread(f"line {line} has both {values[key][:40]!r} and {cell[:40]!r} as {key}. Keep one column")
            if key and cell:
                values[key] = _number(cell, mark) or cell
        yield line, values


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return (Row(reader.line_num, [plain(cell) for cell in cells]) for cells in reader)


def _header(text: str) -> tuple[str, Row]:
    """The delimiter, and the row that names the benchmark's column, or else the widest one without a number."""

    def likelihood(candidate: tuple[str, Row]) -> tuple[bool, int]:
        keys = {key_of(cell) for cell in candidate[1].cells if not _is_number(cell)} - {""}
        return not keys.isdisjoint(NAME_COLUMNS), 0 if any(map(_is_number, candidate[1].cells)) else len(keys)

    rows = ((each, row) for each in _DELIMITERS for row in itertools.islice(_rows(text, each), _MOST_TITLE_ROWS))
    best = max(rows, key=likelihood)
    if likelihood(best) < (False, 2):
        raise ValueError("it is neither JSON nor a table with a 'benchmark' column")
    return best


def _is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number in _NUMBERS.values())


def _number(cell: str, mark: str) -> str | None:
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    return re.sub(rf"[^\deE+{mark}-]", "", cell).replace(mark, ".")


def _decimal_mark(rows: list[Row], delimiter: str) -> str:
    """`8,192` may be a size or a fraction, so the cells that can be read in only one way decide."""
    lead, doubtful = 0, None
    for line, cells in rows:
        for cell in cells:
            with_point, with_comma = _number(cell, "."), _number(cell, ",")
            lead += bool(with_point) - bool(with_comma)
            # The suite itself writes points, between commas or tabs.
            if with_point and with_comma and with_point != with_comma and ("," in cell or delimiter == ";"):
                doubtful = doubtful or f"line {line} has {cell}, which may be {with_point} or {with_comma}"
    if doubtful and not lead:
        raise Misread(
            f"{doubtful}. Save the file with commas between cells, decimal points and no thousands separators"
        )
    return "," if lead < 0 else "."
