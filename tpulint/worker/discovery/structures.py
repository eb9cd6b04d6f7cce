"""Offers values for an argument that is no array but holds some: a dict, a named tuple or a graph."""

import ast
import re
from collections.abc import Callable, Sequence

from tpulint.worker.discovery.sites import defined_value
from tpulint.worker.discovery.sizes import BATCH, WIDTH
from tpulint.worker.discovery.sketch import Option
from tpulint.worker.scope import Scope

_NODES, _EDGES = "«4096|8192»", "«16384|32768»"
_GRAPH = {
    "nodes": f"f32[{_NODES}, {WIDTH}]",
    "edges": f"f32[{_EDGES}, {WIDTH}]",
    "receivers": f"i32[{_EDGES}]",
    "senders": f"i32[{_EDGES}]",
    "globals": f"f32[{BATCH}, {WIDTH}]",
    "n_node": f"i32[{BATCH}]",
    "n_edge": f"i32[{BATCH}]",
}
_MOST_OPTIONS = 4


def structured_options(
    name: str, source: str, annotation: ast.expr | None, home: Scope, values: Callable[[str], Sequence[Option]]
) -> list[Option]:
    """`values` gives the options for one field, by its name."""
    fields = getattr(defined_value(home, annotation, len(home.steps)), "_fields", None) if annotation else None
    if annotation and fields:
        opening, entry, closing = f"{ast.unparse(annotation)}(", "{}={}", ")"
    else:
        fields = list(dict.fromkeys(re.findall(rf"\b{re.escape(name)}\[['\"](\w+)['\"]\]", source)))
        opening, entry, closing = "{", "{!r}: {}", "}"
    if not fields:
        return []
    is_graph = set(fields) == set(_GRAPH)
    codes = {field: [_GRAPH[field]] if is_graph else [option.code for option in values(field)] for field in fields}
    # A field whose name tells its kind keeps its first option, while the others go through theirs.
    free = [field for field in fields if len(codes[field]) == min(map(len, codes.values()))]
    choices = (
        [entry.format(field, codes[field][rank if field in free else 0]) for field in fields]
        for rank in range(min(_MOST_OPTIONS, *(len(codes[field]) for field in free)))
    )
    return [Option(opening + ", ".join(choice) + closing) for choice in choices]
