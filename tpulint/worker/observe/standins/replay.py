"""Does to real arrays what the script did to their stand-ins."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from tpulint.worker.observe.standins.graph import Node, Symbol, symbols_in
from tpulint.worker.observe.standins.missing import Spread
from tpulint.worker.observe.standins.pipeline import slice_length
from tpulint.worker.observe.standins.tensor import Fields, OpenFields, Wanted

_FETCHES = re.compile(r"(get_)?next(_batch)?|__next__|sample(_batch)?|get_batch")
_UNWRAPS = re.compile(r"(to_|as_|from_)?numpy|(as_|convert_to_)?tensor|from_dlpack|to_dlpack")


def rows_taken(node: Node) -> tuple[int, ...] | None:
    """If it takes some rows of a missing array or dataset, the axes that they have."""
    if node.op != "item" or node.is_data or node.length or (node.parent and node.parent.name == "shape"):
        return None
    key = node.args[0][0] if isinstance(node.args[0], tuple) and node.args[0] else node.args[0]
    if isinstance(key, np.ndarray | jax.Array | list | range | int | np.integer) and not any(symbols_in(key)):
        return tuple(np.shape(key))
    return (length,) if (length := slice_length(key)) else None


def is_batch(node: Node) -> bool:
    """Whether it is where data enters: the place to put made-up arrays."""
    if node.op == "call" and not node.is_data and not _is_unwrapping(node):
        return bool(_FETCHES.fullmatch(node.name)) or any(map(_has_data, node.operands))
    return node.op == "element" or rows_taken(node) is not None


def _has_data(node: Node) -> bool:
    return node.is_data or rows_taken(node) is not None


def _is_unwrapping(node: Node) -> bool:
    return bool(node.parent and node.parent.is_name and node.args and _UNWRAPS.fullmatch(node.name))


def inputs_of(node: Node) -> Iterator[Node]:
    """The batches that it is computed from, and any other stand-ins."""
    pending, seen = [node], set()
    while pending:
        if (each := pending.pop()) in seen:
            continue
        seen.add(each)
        assigned = [symbol._node for symbol in symbols_in(each.members)] * each.is_data
        pending += assigned
        if is_batch(each) or each.op == "file" or each.is_name:
            yield each
        elif each.op == "call" and _is_unwrapping(each):
            pending += each.operands[:1]
        elif each.parent and each.parent.is_name:
            yield each
        else:
            # A dtype of the missing library is only a name, which `Replay` reads as such.
            pending += [
                *(other for other in reversed(each.operands) if not other.is_name),
                *filter(None, [each.parent]),
            ]


class Replay:
    def __init__(self, batch: Callable[[Node], Any]) -> None:
        """`batch` gives the value of each of `inputs_of`, or None for a node that is none."""
        self._batch = batch
        self._values: dict[Node, Any] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return self.whole(value._node)
        if type(value) in (list, tuple):
            return type(value)(
                item for part in value for item in (self(part) if isinstance(part, Spread) else [self(part)])
            )
        if type(value) is dict:
            return {key: self(part) for key, part in value.items()}
        if type(value) is slice:
            return slice(self(value.start), self(value.stop), self(value.step))
        if any(isinstance(leaf, Symbol) for leaf in jax.tree.leaves(value)):
            return jax.tree.map(lambda leaf: self(leaf) if isinstance(leaf, Symbol) else leaf, value)
        return value

    def whole(self, node: Node) -> Any:
        """With what the script assigned to it."""
        value = self._plain(node)
        if node.is_data and node.members and isinstance(value, dict):
            own = {key: part for key, part in value.items() if isinstance(key, str)}
            return type(value)({**own, **self(node.members)})
        return value

    def _plain(self, node: Node) -> Any:
        if node not in self._values:
            given = self._batch(node)
            self._values[node] = self._computed(node) if given is None else given
        return self._values[node]

    def _computed(self, node: Node) -> Any:
        if node.is_name:
            return node.name
        args, kwargs = self(node.args), self(dict(node.kwargs))
        if node.function:
            return node.function(*args, **kwargs)
        assert node.parent
        if node.op == "call":
            return args[0] if _is_unwrapping(node) else self._plain(node.parent)(*args, **kwargs)
        owner = self._plain(node.parent)
        if node.op == "attribute":
            return getattr(owner, node.name)
        if node.length and isinstance(owner, OpenFields):
            raise Wanted(frozenset(owner.keys()), range(node.length))
        if node.length and not isinstance(owner, Fields) and len(owner) < node.length:
            raise ValueError(f"not enough values to unpack (expected {node.length}, got {len(owner)})")
        return owner[args[0]]
