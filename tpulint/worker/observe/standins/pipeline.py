"""Reads the calls that built a missing loader, for what they tell of its batches."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from tpulint.protocol.notation import DTYPES
from tpulint.worker.observe.standins import named_sizes, public_data
from tpulint.worker.observe.standins.answers import arguments_of
from tpulint.worker.observe.standins.graph import Node, Symbol, lineage, symbols_in
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.missing import Missing
from tpulint.worker.observe.standins.named_sizes import Named, is_size
from tpulint.worker.observe.standins.tensor import Tensor
from tpulint.worker.runtime.frames import definition_of

Path = tuple[Any, ...]
"""The keys and indices that lead to one array of a batch."""
_BATCHES = re.compile(r"(padded_)?batch(ed|operation|sampler|_?dataset)?|to_batches")
_BATCHES_FOR_ITSELF = re.compile(r"map|filter|shuffle|tokeniz|encode")
_KEEPS_ELEMENTS = re.compile(
    r"shuffle|repeat|cache|prefetch|take|skip|shard|filter|options|numpy|iter|seed|slice|source|loader|format|split"
    r"|sampler|dataset|subset|cycle|generator|ignore_errors|tqdm"
)
_KEEPS_SHAPE = re.compile(
    r"cast|astype|convert|flip|normaliz|clip|numpy|asarray|array|tensor|add|sub|mul|div|mod|random_[bcsh]|adjust"
    r"|identity|where|round|copy|long|float|^to$|^int$"
)
_RESIZES = re.compile(r"resize|crop")


class Hint(NamedTuple):
    """What is known of one array."""

    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    source: str = ""
    is_flat: bool = False


@dataclass
class Pipeline:
    leading: tuple[int, ...] = ()
    """The batch's axes, the outermost first."""
    batched_by: str = ""
    hints: dict[Path, Hint] = field(default_factory=dict)
    """Their shapes lack the batch's axes."""
    is_complete: bool = False
    """The hints are of every array, since they come from a real example."""
    sizes: list[Named] = field(default_factory=list)
    public: list[public_data.Public] = field(default_factory=list)
    is_channels_first: bool = False


def read_pipeline(loader: Node) -> Pipeline:
    nodes = lineage(loader)
    reader = _Reader()
    for call in _stages(loader):
        reader.stage(call)
    found = reader.pipeline
    calls = [*nodes, *reader.met]
    near = (each for node in reversed(nodes) for each in named_sizes.in_scopes(node.scopes, is_near=True))
    found.sizes = [*_sizes_by_position(calls), *named_sizes.given_to(calls), *near]
    found.public = public_data.named_in(nodes)
    found.is_channels_first = any(re.match("ToTensor|ToImage", node.name) for node in nodes)
    found.hints = dict(reader.hints())
    if not found.leading and found.hints.get(()) == Hint():
        found.hints = {(): _hint_of_rows(loader)}
    return found


def _stages(node: Node | None) -> list[Node]:
    """The calls through which the examples pass, in order."""
    stages: list[Node] = []
    while node:
        if node.op == "call":
            listed = [each for value in arguments_of(node) if isinstance(value, list | tuple) for each in value]
            stages[:0] = [*filter(None, (_operation(each, node) for each in listed)), node]
        if node.parent and not node.parent.is_name:
            node = node.parent
            continue
        given = [value._node for value in arguments_of(node) if isinstance(value, Symbol) and not value._node.is_name]
        samplers = [each for each in given[1:] if _BATCHES.fullmatch(each.name.lower())]
        real = next(filter(_is_dataset, arguments_of(node)), None)
        if real is not None:
            stages.insert(0, Node("call", "source", args=(real,), place=node.place))
            samplers, given = [each for each in given if _BATCHES.fullmatch(each.name.lower())], []
        stages += samplers
        node = given[0] if given else None
    return stages


def _operation(value: Any, loader: Node) -> Node | None:
    """One of a list of operations, as a stage."""
    if isinstance(value, Symbol):
        return value._node if value._node.op == "call" and not value._node.operands else None
    if hasattr(type(value), "filter") or isinstance(value, str | np.ndarray) or not definition_of(value):
        return None
    return Node("call", "map", args=(value,), place=loader.place)


def _is_dataset(value: Any) -> bool:
    if isinstance(value, Symbol | str) or inspect.isclass(value):
        return False
    leaves = jax.tree.leaves(value) if isinstance(value, tuple | dict) else [value]
    is_arrays = bool(leaves) and all(isinstance(leaf, np.ndarray | jax.Array) and leaf.ndim for leaf in leaves)
    is_own = any(hasattr(type(value), name) for name in ("__getitem__", "__iter__")) and definition_of(value)
    return is_arrays or bool(is_own) or inspect.isgenerator(value) or inspect.isgeneratorfunction(value)


def _first_example(dataset: Any) -> Any:
    if isinstance(dataset, tuple | dict):
        return jax.tree.map(lambda array: np.asarray(array[:1])[0], dataset)
    if hasattr(type(dataset), "__getitem__"):
        return dataset[0]
    return next(iter(dataset() if callable(dataset) else dataset))


class _Reader:
    """Takes one example through the stages, real where the script has one and a stand-in where not."""

    def __init__(self) -> None:
        self.pipeline = Pipeline()
        self.met: list[Node] = []
        """The calls that the script's own functions made on the example."""
        self._example = self._unknown()
        self._batched = 0
        """How many batch axes the example had when it was last transformed."""
        self._source = ""

    @staticmethod
    def _unknown() -> Any:
        return Missing(Node("file", "an example"))

    def _forget(self) -> None:
        self._example, self.pipeline.is_complete = self._unknown(), False

    def stage(self, call: Node) -> None:
        name, found = call.name.lower(), self.pipeline
        functions = [each for each in arguments_of(call) if _is_transform(each)]
        if name == "source" and call.parent is None:
            self._run(lambda: _first_example(call.args[0]), f"an example of the dataset at {call.where}")
            found.is_complete = not isinstance(self._example, Symbol)
        elif name == "tensordataset" and all(map(_is_dataset, call.args)):
            self._run(lambda: _first_example(call.args), f"the arrays at {call.where}")
        elif "map" in name and "flat" not in name and functions and call.kwargs.get("batched"):
            # It takes lists of examples, so only the calls that it makes tell anything.
            self._run(lambda: functions[0](self._unknown()), "")
            self._forget()
        elif "map" in name and "flat" not in name and functions:
            self._example, before = self._with_batch_axes(self._example), set(self.met)
            self._run(lambda: _transformed(functions[0], self._example), f"the function given at {call.where}")
            self._batched = len(found.leading)
            if len(found.leading) == 2 and any(node.name == "transpose" for node in set(self.met) - before):
                # Time-major sequences.
                found.leading = found.leading[::-1]
        elif name == "unbatch":
            found.leading, self._batched = found.leading[1:], 0
            self._forget()
        elif size := _batch_size(call):
            self._batch(call, size)
        elif not _KEEPS_ELEMENTS.search(name):
            self._forget()

    def _batch(self, call: Node, size: int) -> None:
        found, collate = self.pipeline, call.kwargs.get("collate_fn") or call.kwargs.get("batch_fn")
        found.leading, found.batched_by = (size, *found.leading), f"{call.name}() at {call.where}"
        if "padded" in call.name:
            self._forget()
        elif collate and _is_transform(collate) and found.is_complete:
            example = self._example
            self._run(lambda: collate([example] * size), f"the collate function at {call.where}")
            if any(symbols_in(self._example)):
                # It only called the library's own.
                self._example, found.is_complete = example, True
            else:
                self._batched = len(found.leading)

    def _run(self, make: Callable[[], Any], source: str) -> None:
        outer, LEDGER.calls = LEDGER.calls, self.met
        try:
            self._example, self._source = make(), source
        except Exception:
            self._forget()
        LEDGER.calls = outer
        self.met += [node for symbol in symbols_in(self._example) for node in lineage(symbol._node)]

    def _with_batch_axes(self, example: Any) -> Any:
        axes = self.pipeline.leading[: len(self.pipeline.leading) - self._batched]

        def batched(leaf: Any) -> Any:
            hint = hint_of(leaf)
            if hint.shape is None or not hint.dtype:
                return Missing(Node("call", "batch", args=(leaf,))) if axes else leaf
            return np.zeros((*axes, *hint.shape), hint.dtype).view(Tensor)

        return jax.tree.map(batched, example)

    def hints(self) -> Iterator[tuple[Path, Hint]]:
        outer = self.pipeline.leading[len(self.pipeline.leading) - self._batched :]
        for path, leaf in _arrays(self._example, ()):
            hint = hint_of(leaf)
            shape = hint.shape
            if shape is not None and outer:
                is_batched = shape[: len(outer)] == outer or (shape[:1] == (-1,) and len(outer) == 1)
                shape = shape[len(outer) :] if is_batched else None
            is_known = shape is not None and -1 not in shape
            yield path, Hint(shape if is_known else None, hint.dtype, self._source, hint.is_flat)


def _arrays(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Symbol) and value._node.members:
        value = value._node.members
    if hasattr(type(value), "_asdict"):
        value = tuple(value)
    if isinstance(value, Mapping) or (isinstance(value, tuple | list) and not all(map(np.isscalar, value[:9]))):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _arrays(part, (*path, key))
    elif not isinstance(value, str | bytes) and value is not None:
        yield path, value


def _is_transform(value: Any) -> bool:
    has_method = any(hasattr(type(value), name) for name in ("map", "random_map"))
    return not isinstance(value, Symbol) and not inspect.isclass(value) and (callable(value) or has_method)


def _transformed(transform: Any, example: Any) -> Any:
    if hasattr(type(transform), "random_map"):
        return transform.random_map(example, np.random.default_rng(0))
    function = transform.map if hasattr(type(transform), "map") else transform
    needed = [each for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    if len(needed) > 1:
        return function(*(example[index] for index in range(len(needed))))
    result = function(example)
    # A generator packs or splits the examples, which is more than one of them can show.
    return _Reader._unknown() if inspect.isgenerator(result) else result


def _batch_size(call: Node) -> int | None:
    name = call.name.lower()
    sizes = [value for key, value in call.kwargs.items() if named_sizes.role_of(key) == "batch"]
    if _BATCHES.fullmatch(name) or "loader" in name:
        sizes += call.args
    return None if _BATCHES_FOR_ITSELF.search(name) else next((int(each) for each in sizes if is_size(each)), None)


def _sizes_by_position(calls: list[Node]) -> Iterator[Named]:
    for call in reversed(calls):
        name = call.name.lower()
        if call.op == "item" and (length := slice_length(call.args[0])) and length > 1:
            yield Named("sequence", length, "the slice", call.where, 1)
        if call.op != "call":
            continue
        if name == "padded_batch":
            for length in filter(is_size, jax.tree.leaves(call.kwargs.get("padded_shapes", call.args[1:2]))):
                yield Named("sequence", length, "padded_shapes", call.where, 0)
        elif _RESIZES.search(name):
            given = [*call.args, *(value for key, value in call.kwargs.items() if re.search("size|height|width", key))]
            sides = [leaf for leaf in jax.tree.leaves(given) if is_size(leaf) and leaf > 4]
            for role, side in zip(("height", "width"), (sides * 2)[-2:]):
                yield Named(role, int(side), f"{call.name}()", call.where, 0)


def slice_length(key: Any) -> int | None:
    """Of a slice whose two ends are given."""
    if not isinstance(key, slice) or any(symbols_in(key)) or key.stop is None or key.stop < 0 or (key.start or 0) < 0:
        return None
    return len(range(int(key.start or 0), int(key.stop), int(key.step or 1)))


def _dtype_in(node: Node) -> str | None:
    for value in arguments_of(node):
        name = value._node.name if isinstance(value, Symbol) and value._node.is_name else None
        if isinstance(value, str | np.dtype | type):
            with contextlib.suppress(TypeError):
                name = np.dtype(value).name
        if name in DTYPES.values():
            return name
    return {"truediv": "float32", "float": "float32", "long": "int32"}.get(node.name)


def hint_of(value: Any) -> Hint:
    """Goes back through the calls that made a value, for as long as they keep its shape."""
    dtype, keeps_shape = None, True
    while isinstance(value, Symbol):
        node = value._node
        name = node.name.lower()
        dtype = dtype or _dtype_in(node)
        if keeps_shape and node.op in ("call", "apply") and name in ("reshape", "view", "ensure_shape", "flatten"):
            sizes = jax.tree.leaves([each for each in node.args if not isinstance(each, Symbol | np.ndarray)])
            inner = hint_of(_operand(node))
            if all(type(size) is int for size in sizes):
                shape = tuple(sizes) or (-1,)
                if inner.shape is not None and -1 in shape and -1 not in inner.shape:
                    shape = tuple(math.prod(inner.shape) // -math.prod(shape) if n < 0 else n for n in shape)
                return Hint(shape, dtype or inner.dtype, is_flat=shape == (-1,))
        keeps_shape &= node.op == "attribute" or bool(_KEEPS_SHAPE.search(name))
        value = _operand(node)
    with contextlib.suppress(Exception):
        array = np.asarray(value)
        if array.dtype.kind not in "OUS":
            return Hint(array.shape if keeps_shape else None, dtype or array.dtype.name)
    return Hint(None, dtype)


def _operand(node: Node) -> Any:
    if node.parent and not node.parent.is_name:
        return Missing(node.parent)
    arrays = (each for each in node.args if isinstance(each, np.ndarray | np.generic | Symbol))
    return next((each for each in arrays if not (isinstance(each, Symbol) and each._node.is_name)), None)


def _hint_of_rows(array: Node) -> Hint:
    hint = hint_of(Missing(array))
    is_known = hint.shape is not None and len(hint.shape) > 1 and -1 not in hint.shape[1:]
    return Hint(hint.shape[1:] if is_known and hint.shape else None, hint.dtype, f"the reshape at {array.where}")
