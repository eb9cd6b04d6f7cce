"""Reads a Keras model's inputs off its `keras.Input`s, and off the calls to its `fit` and `build`."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from tpulint.source.syntax import words_in
from tpulint.worker.compat.keras import LOOPS, declared_inputs, layers_in
from tpulint.worker.discovery.evidence import is_test
from tpulint.worker.discovery.sites import CallSite
from tpulint.worker.discovery.sizes import BATCH, GUESS, LENGTH, SIDE
from tpulint.worker.discovery.sketch import KERAS_MODEL, Option, Slot
from tpulint.worker.discovery.spelling import array_literal, dtype_of
from tpulint.worker.loading.scope import Scope
from tpulint.worker.tracing.flatten import short_dtype
from tpulint.worker.tracing.frameworks import is_array, library
from tpulint.worker.tracing.tracer import CAUGHT

_DEFAULT_BATCH = 32
"""What Keras cuts arrays into when it is given no `batch_size`."""
_POSITIONS = {"fit": ["x", "y", "batch_size"], "evaluate": ["x", "y", "batch_size"], "predict": ["x", "batch_size"]}
Inputs = Callable[[dict[str, Any]], Sequence[Slot]]


class _Shape(NamedTuple):
    dtype: str
    sizes: tuple[int | None, ...]


def feeds_keras_model(site: CallSite, names: set[str]) -> bool:
    """Whether it calls `fit`, `build` or the like on something that was made from one of these names."""
    func = site.call.func
    if not isinstance(func, ast.Attribute) or func.attr not in {*LOOPS, "build"}:
        return False
    return any(words_in(code) & names for _, code, _ in site.scope.reach(func.value, site.position))


def keras_inputs(feeds: Sequence[CallSite], usual: Inputs, home: Scope) -> Inputs:
    """`usual` gives the inputs of a model that declares none."""

    def inputs(hints: dict[str, Any]) -> Sequence[Slot]:
        if KERAS_MODEL not in hints:
            return usual(hints)
        model, built = hints[KERAS_MODEL]
        declared = jax.tree.map(_shape_of, _plain(declared_inputs(model)))
        batch, batch_site = _first(feeds, _batch_of)
        is_whole = declared is not None and all(None not in shape.sizes[1:] for shape in _leaves(declared))
        fed, fed_site = (None, None) if is_whole else _first(feeds, _shapes_fed)
        places = dict.fromkeys(site.location(home) for site in (fed_site, batch_site) if site)
        # A size that came from a guessed argument of the model is as much a guess.
        guesses = {guess[1]: guess[0] for guess in GUESS.finditer(built)}
        if declared is not None:
            code = _written(_completed(declared, fed), batch, guesses)
            return [Slot("inputs", [Option(code, " and ".join(["its keras.Input", *places]))], by_keyword=False)]
        layers = " ".join(f"{type(layer).__name__}(" for layer in layers_in(model))
        slots = list(usual(hints | {"<layers>": layers}))
        if batch and batch_site:
            slots = [_with_batch(slot, batch, batch_site.location(home)) for slot in slots]
        if fed is not None and slots:
            found = Option(_written(fed, batch, {}), " and ".join(places))
            slots[0] = slots[0]._replace(options=[found, *slots[0].options])
        return slots

    return inputs


def _shape_of(tensor: Any) -> _Shape:
    return _Shape(short_dtype(jax.dtypes.canonicalize_dtype(tensor.dtype)), tuple(tensor.shape))


def _plain(structure: Any) -> Any:
    """With Keras's tracking lists and dicts as Python's own, which jax can walk."""
    if isinstance(structure, dict):
        return {key: _plain(value) for key, value in structure.items()}
    return [_plain(item) for item in structure] if isinstance(structure, list | tuple) else structure


def _leaves(shapes: Any) -> list[_Shape]:
    return jax.tree.leaves(shapes, is_leaf=lambda value: isinstance(value, _Shape))


def _first(feeds: Sequence[CallSite], read: Callable[[CallSite], Any]) -> tuple[Any, CallSite | None]:
    for site in feeds:
        with contextlib.suppress(*CAUGHT):
            if (found := read(site)) is not None:
                return found, site
    return None, None


def _argument(site: CallSite, name: str) -> ast.expr | None:
    assert isinstance(site.call.func, ast.Attribute)
    names = _POSITIONS.get(site.call.func.attr, ["x"])
    keywords = {"x" if keyword.arg == "input_shape" else keyword.arg: keyword.value for keyword in site.call.keywords}
    return (dict(zip(names, site.call.args)) | keywords).get(name)


def _data(site: CallSite) -> tuple[Any, bool]:
    """The arrays that a loop is given, or None, and whether they are one batch of them."""
    node = _argument(site, "x")
    data: Any = site.value(node) if node else None
    is_batch = "on_batch" in ast.unparse(site.call.func)
    if isinstance(data, library("keras").utils.PyDataset) or inspect.isgenerator(data):
        first = site.scope.abstract_scope.build(lambda: next(data) if inspect.isgenerator(data) else data[0])
        data, is_batch = first[0] if isinstance(first, tuple) else first, True
    leaves = jax.tree.leaves(data)
    return (data if leaves and all(is_array(leaf) and leaf.shape for leaf in leaves) else None), is_batch


def _batch_of(site: CallSite) -> int | None:
    """Neither a test nor `build` shows the real one."""
    if is_test(site.scope.path) or ast.unparse(site.call.func).endswith(".build"):
        return None
    given = site.value(node) if (node := _argument(site, "batch_size")) else None
    if given is not None or any(keyword.arg is None for keyword in site.call.keywords):
        return given if type(given) is int else None
    data, is_batch = _data(site)
    if data is None:
        return None
    rows: int = jax.tree.leaves(data)[0].shape[0]
    return rows if is_batch else min(rows, _DEFAULT_BATCH)


def _shapes_fed(site: CallSite) -> Any:
    if ast.unparse(site.call.func).endswith(".build"):
        shape = site.value(node) if (node := _argument(site, "x")) else None
        is_one = type(shape) in (tuple, list) and all(size is None or type(size) is int for size in shape or ())
        return _Shape("f32", (None, *shape[1:])) if shape and is_one else None
    return jax.tree.map(lambda array: _Shape(dtype_of(array), (None, *array.shape[1:])), _data(site)[0])


def _completed(declared: Any, fed: Any) -> Any:
    """The sizes that an Input leaves open are those of the data."""
    if [len(shape.sizes) for shape in _leaves(declared)] != [len(shape.sizes) for shape in _leaves(fed)]:
        return declared
    given = iter(_leaves(fed))
    return jax.tree.map(
        lambda shape: shape._replace(sizes=tuple(a or b for a, b in zip(shape.sizes, next(given).sizes))),
        declared,
        is_leaf=lambda value: isinstance(value, _Shape),
    )


def _written(shapes: Any, batch: int | None, guesses: dict[str, str]) -> str:
    if isinstance(shapes, _Shape):
        first, *rest = shapes.sizes
        unknown = SIDE if len(rest) > 2 else LENGTH
        sizes = (guesses.get(str(size), size) if size else unknown for size in rest)
        return array_literal(shapes.dtype, [first or batch or BATCH, *sizes])
    if isinstance(shapes, dict):
        return "{" + ", ".join(f"{key!r}: {_written(each, batch, guesses)}" for key, each in shapes.items()) + "}"
    return f"[{', '.join(_written(each, batch, guesses) for each in shapes)}]"


def _with_batch(slot: Slot, batch: int, source: str) -> Slot:
    return slot._replace(
        options=[
            Option(option.code.replace(f"[{BATCH}", f"[{batch}"), option.source or source)
            if f"[{BATCH}" in option.code
            else option
            for option in slot.options
        ]
    )
