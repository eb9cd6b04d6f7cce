"""Fits tables and sentences to a terminal's width. Every piece is a rich Text, so none is read as markup."""

import os
import re
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from tpulint.base.text import printable
from tpulint.report.profile.tables import WORD_COLUMNS, Row, Table

INDENT = "  "
_GAP = "  "
_LEAST_NAME, _SHORTEST_WORD = 12, 6
_WORD = re.compile(r"[^\W\d]+")
_WIDEST_HEADING = 16
_AFTER_NUMBER, _NO_BREAK = re.compile(r"(?<=\d) (?=[^\W\d])"), "\N{NO-BREAK SPACE}"
_STYLES = {
    "MXU": "green",
    "compute": "green",
    "memory": "yellow",
    "vector": "magenta",
    "network": "red",
    "NO": "bold red",
}


def shown(text: str) -> str:
    return printable(text).replace("\t", " ")


def keep_start(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def keep_end(text: str, width: int) -> str:
    """For paths, whose end says most."""
    return keep_start(text[::-1], width)[::-1]


def paragraph(lead: str, text: str, width: int, lead_style: str = "bold", style: str = "") -> Iterator[Text]:
    """Indented, with the lines after the first indented further."""
    lead = shown(lead)
    lines = textwrap.wrap(
        f"{lead} {_AFTER_NUMBER.sub(_NO_BREAK, shown(text))}".strip(),
        width,
        initial_indent=INDENT,
        subsequent_indent=INDENT * 2,
        break_on_hyphens=False,
    )
    for index, line in enumerate(lines):
        styled = Text(line.replace(_NO_BREAK, " "), style)
        if not index:
            styled.stylize(lead_style, 0, len(INDENT + lead))
        yield styled


def _without_folders(rows: list[Row]) -> list[Row]:
    """Unless two files would then look alike."""
    files = {row.line.path for row in rows if row.line}
    if len({os.path.basename(file) for file in files}) < len(files):
        return rows
    return [row._replace(name=row.name.rpartition("/")[2]) if row.line else row for row in rows]


def _abbreviated(rows: list[Row], room: int) -> list[Row]:
    """Cuts the middle out of a path's longest words, and keeps its numbers. Unless two would then look alike."""

    def within(name: str, longest: int) -> str:
        start, end = longest // 2, (longest - 1) // 2
        return _WORD.sub(lambda w: f"{w[0][:start]}…{w[0][-end:]}" if len(w[0]) > longest else w[0], name)

    def fitted(name: str) -> str:
        shorter = (within(name, longest) for longest in range(room, _SHORTEST_WORD - 1, -1))
        return next((text for text in shorter if cell_len(text) <= room), name)

    names = {row.name: row.name if row.line or "/" not in row.name else fitted(row.name) for row in rows}
    if len(set(names.values())) < len(names):
        return rows
    return [row._replace(name=names[row.name]) for row in rows]


def draw(table: Table, width: int) -> Iterator[Text]:
    """The figures stay in their columns: a name with no room goes above them, and a detail below."""
    header = Row(table.heading, tuple(keep_end(shown(column), _WIDEST_HEADING) for column in table.columns))
    rows = [header, *(row._replace(name=shown(row.name), detail=shown(row.detail)) for row in table.rows)]
    widths = [max(cell_len(row.cells[index]) for row in rows) for index in range(len(table.columns))]
    room = max(_LEAST_NAME, width - len(INDENT) - sum(widths) - len(_GAP) * len(widths))
    if any(cell_len(row.name) > room for row in rows):
        rows = _abbreviated(_without_folders(rows), room)
    name_width = min(room, max(cell_len(row.name) for row in rows))
    details = [cell_len(row.detail) for row in rows if row.detail]
    fitting = [length for length in details if length <= room - name_width - len(_GAP)]
    detail_width = max(fitting) if 2 * len(fitting) > len(details) else 0
    yield Text(keep_start(shown(table.title), width), "bold")
    for row in rows:
        name, is_beside = row.name, cell_len(row.detail) <= detail_width
        if cell_len(name) > name_width:
            yield Text(INDENT + keep_end(name, width - len(INDENT)))
            name = ""
        line = Text(INDENT + set_cell_size(name, name_width), "dim" if row is header else "bold" * row.is_sum)
        if detail_width:
            line.append(_GAP + set_cell_size(row.detail * is_beside, detail_width), "dim")
        for column, cell, cell_width in zip(table.columns, row.cells, widths):
            fill = " " * (cell_width - cell_len(cell))
            line.append(_GAP)
            line.append(
                cell + fill if column in WORD_COLUMNS else fill + cell, None if row is header else _STYLES.get(cell)
            )
        line.rstrip()
        yield line
        if not is_beside:
            yield Text(INDENT * 2 + keep_start(row.detail, width - len(INDENT) * 2), "dim")
