"""Offers values for an argument that is no array but holds some: a dict, a named tuple or a graph."""

import ast
import re
from collections.abc import Callable, Sequence

from tpulint.worker.discovery.sites import defined_value
from tpulint.worker.discovery.sizes import BATCH, WIDTH
from tpulint.worker.discovery.sketch import Option
from tpulint.worker.loading.scope import Scope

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


def structured_options(
    name: str, source: str, annotation: ast.expr | None, home: Scope, values: Callable[[str], Sequence[Option]]
) -> list[Option]:
    """`values` gives the options for one field, by its name."""
    fields = getattr(defined_value(home, annotation, home.end), "_fields", None) if annotation else None
    if annotation and fields:
        opening, entry, closing = f"{ast.unparse(annotation)}(", "{}={}", ")"
    elif unpacked := re.search(rf"(?m)^\s*(\w+(?:, *\w+)+) *= *{re.escape(name)}$", source):
        fields, opening, entry, closing = re.findall(r"\w+", unpacked[1]), "(", "{1}", ")"
    else:
        fields = list(dict.fromkeys(re.findall(rf"\b{re.escape(name)}\[['\"](\w+)['\"]\]", source)))
        opening, entry, closing = "{", "{!r}: {}", "}"
    is_graph = set(fields) == set(_GRAPH)
    codes = [[_GRAPH[field]] if is_graph else [option.code for option in values(field)] for field in fields]
    # The likeliest of all the fields first, then each field's next options in turn.
    ranks = [[0] * len(fields)]
    ranks += [[rank * (n == index) for n in range(len(fields))] for rank in (1, 2, 3) for index in range(len(fields))]
    choices = (
        ", ".join(
            entry.format(field, options[min(rank, len(options) - 1)])
            for field, options, rank in zip(fields, codes, choice)
        )
        for choice in ranks
    )
    return [Option(opening + choice + closing) for choice in dict.fromkeys(choices) if choice]
