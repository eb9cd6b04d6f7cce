"""What the analysis reports: facts and places, with no wording."""

import ast
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Kind = Literal[
    "traced_shape",
    "eager_shape",
    "varying_argument",
    "varying_operand",
    "fresh_function",
    "fresh_body",
    "fresh_argument",
    "changing_static",
    "read",
    "loader",
    "callback",
]


class Place(NamedTuple):
    path: str
    node: ast.expr | ast.stmt


@dataclass(frozen=True)
class Fault:
    kind: Kind
    place: Place
    form: str
    """The construct at fault, such as `mask`, `ragged` or `float()`."""
    subject: str = ""
    """The function or argument concerned."""
    origin: Place | None = None
    """Where the value came from."""
    others: tuple[Place, ...] = ()
    """More places with the same fault."""
    passes: int | None = None
    """How often it happens, where the source says."""
    sizes: tuple[int, int] | None = None
    """For a short last batch: the rows in all, and in a full batch."""
    doubt: Literal["", "slight", "strong"] = ""
    """Slight doubt turns an error into a warning, and strong doubt turns anything into a note."""
    settled: bool = False
    """The loop that causes it has judged it, so outer loops only pass it on."""

    def settle(self) -> "Fault":
        return replace(self, settled=True)

    def doubted(self, when: bool = True) -> "Fault":
        return replace(self, doubt="strong") if when else self
