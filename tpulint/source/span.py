"""A place in a file, as a report shows it."""

from typing import NamedTuple


class Span(NamedTuple):
    """Lines and characters count from 1, and the end column is the first one past the span."""

    path: str
    line: int = 1
    column: int = 1
    end_line: int = 1
    end_column: int = 1
    cell: int | None = None

    @property
    def without_column(self) -> str:
        return str(self).rpartition(":")[0]

    def __str__(self) -> str:
        return f"{self.path}:{f'cell {self.cell}:' if self.cell else ''}{self.line}:{self.column}"
