"""Lets stand-ins flow through the functions that only move or rework a batch, and settles them at those that use it."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from tpulint.worker.compat import entries, public_calls
from tpulint.worker.compat.patches import wrap
from tpulint.worker.observe.after_import import after_import
from tpulint.worker.observe.standins.graph import Symbol, here, symbols_in
from tpulint.worker.observe.standins.keras_data import feed_keras
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.left_out import Metric, refuse
from tpulint.worker.observe.standins.missing import put_off
from tpulint.worker.observe.standins.options import Dummy
from tpulint.worker.observe.standins.settling import Settler
from tpulint.worker.runtime.keras_import import on_keras_import

_MOVERS = {
    "jax": (
        "device_put",
        "device_put_sharded",
        "device_put_replicated",
        "device_get",
        "make_array_from_process_local_data",
        "make_array_from_single_device_arrays",
        "reshard",
    ),
    "jax.sharding": ("reshard",),
    "jax.lax": ("with_sharding_constraint",),
    # These may be looked up before their argument makes the first stand-in.
    "jax.numpy": ("array", "asarray"),
    "jax.nn": ("one_hot",),
    "jax.image": ("resize",),
    "jax.random": ("permutation", "choice"),
    "jax.experimental.multihost_utils": ("host_local_array_to_global_array", "process_allgather"),
    "numpy": ("array", "asarray", "asanyarray", "ascontiguousarray", "frombuffer", "fromiter"),
    "einops": ("rearrange", "repeat", "reduce"),
}
_TREE_MAPS = {"jax.tree": ("map", "map_with_path"), "jax.tree_util": ("tree_map", "tree_map_with_path")}
_KEEP_METRICS = {"array", "asarray", "mean", "sum", "max", "min", "nanmean"}
_MOST_DUMMIES = 8


def _flowing(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real, ("__name__", "__doc__", "__module__", "__qualname__"), ())
    def flowing(*args: Any, **kwargs: Any) -> Any:
        if LEDGER.is_flowing:
            if args and isinstance(args[0], Metric):
                return args[0] if real.__name__ in _KEEP_METRICS else refuse(args[0]._call)
            if any(True for _ in symbols_in((args, kwargs))):
                return put_off(real, args, kwargs)
        return real(*args, **kwargs)

    return flowing


def _flowing_if_whole(real: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in may be a tree of any structure, so a function is mapped over it only once that is known."""

    @functools.wraps(real)
    def mapping(function: Any, tree: Any, *rest: Any, **options: Any) -> Any:
        if isinstance(tree, Symbol):
            return put_off(real, (function, tree, *rest), options)
        if LEDGER.is_flowing and any(symbol._node.is_data for symbol in symbols_in(tree)):
            function = functools.partial(_now_or_later, function)
        return real(function, tree, *rest, **options)

    return mapping


def _now_or_later(function: Callable[..., Any], *leaves: Any) -> Any:
    try:
        return function(*leaves)
    except TypeError:
        if not any(True for _ in symbols_in(leaves)):
            raise
    return put_off(function, leaves, {})


def _from_callback(real: Callable[..., Any]) -> Callable[..., Any]:
    """Its data is in a closure, and its shape is given or is a stand-in's."""

    @functools.wraps(real)
    def make(shape: Any, sharding: Any, data_callback: Any, *rest: Any, **options: Any) -> Any:
        if LEDGER.is_flowing and (held := _closure(data_callback)):
            cells, values = zip(*held)

            def with_data(shape: Any, *arrays: Any) -> Any:
                return _with_closure(cells, arrays, lambda: real(shape, sharding, data_callback, *rest, **options))

            return put_off(with_data, (shape, *values), {})
        return real(shape, sharding, data_callback, *rest, **options)

    return make


def _closure(function: Any) -> list[tuple[Any, Any]]:
    """The cells of a function that hold stand-ins for data, each with its value."""
    found = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            value = cell.cell_contents
        except ValueError:
            continue
        found += [(cell, value)] * any(not symbol._node.is_name for symbol in symbols_in(value))
    return found


def _with_closure(cells: Any, values: Any, call: Callable[[], Any]) -> Any:
    before = [cell.cell_contents for cell in cells]
    try:
        for cell, value in zip(cells, values):
            cell.cell_contents = value
        return call()
    finally:
        for cell, value in zip(cells, before):
            cell.cell_contents = value


class Hooks:
    def __init__(self, settler: Settler) -> None:
        self._settler = settler

    def install(self) -> None:
        # A script with nothing missing is spared a wrapper around every op.
        LEDGER.on_first = lambda: public_calls.wrap_jax_numpy(_flowing, but=_MOVERS["jax.numpy"])
        for table, wrapper in ((_MOVERS, _flowing), (_TREE_MAPS, _flowing_if_whole)):
            for module, names in table.items():
                after_import(module, functools.partial(_wrap_all, names=names, wrapper=wrapper))
        public_calls.wrap_batch_takers(_from_callback, self.initialising, self.settling)
        entries.intercept_jit_arguments(self.settling)
        entries.intercept_lowering_arguments(self.initialising)
        entries.intercept_pmap_arguments(self.settling)
        after_import("flax.linen", self._hook_linen)
        after_import("flax.nnx", self._hook_nnx)
        on_keras_import(lambda keras: feed_keras(keras, self._settler))
        after_import("haiku", self._hook_haiku)
        after_import("equinox", self._hook_equinox)

    def settling(self, real: Callable[..., Any], closing_over: Any = None) -> Callable[..., Any]:
        """`closing_over` is a function that `real` calls, whose closure may hold the batch."""

        @functools.wraps(real, updated=())
        def settled(*args: Any, **kwargs: Any) -> Any:
            if not LEDGER.is_flowing:
                return real(*args, **kwargs)
            held = _closure(closing_over)
            cells = [cell for cell, _ in held]

            def call(given: Any) -> Any:
                return _with_closure(cells, given[2], lambda: real(*given[0], **given[1]))

            return self._settler.call(call, (args, kwargs, [value for _, value in held]))

        return settled

    def initialising(self, real: Callable[..., Any]) -> Callable[..., Any]:
        settled = self.settling(real)

        @functools.wraps(real)
        def noting(*args: Any, **kwargs: Any) -> Any:
            self._note_dummies([*args[1:], *kwargs.values()])
            return settled(*args, **kwargs)

        return noting

    def _note_dummies(self, values: list[Any]) -> None:
        place, dummies = here(), self._settler.dummies
        if not place or self._settler.state.is_rehearsal or self._settler.state.sources:
            return
        named = [pair for value in values for pair in (value.items() if type(value) is dict else [("", value)])]
        for key, value in named[:_MOST_DUMMIES]:
            if isinstance(value, np.ndarray | jax.Array | jax.ShapeDtypeStruct) and value.shape:
                is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key) or value.shape == (2,)
                if not is_key and len(dummies) < _MOST_DUMMIES:
                    dummies.append(Dummy(key, value.shape, value.dtype.name, place))

    def _hook_linen(self, linen: ModuleType) -> None:
        _wrap_all(linen.Module, ("init", "lazy_init", "tabulate"), self.initialising)
        wrap(linen.Module, "apply", self.settling)

    def _hook_nnx(self, nnx: ModuleType) -> None:
        compilation = importlib.import_module("flax.nnx.transforms.compilation")
        for name in ("JitWrapped", "SimpleJitWrapped", "Compiled", "SimpleCompiled"):
            _wrap_all(getattr(compilation, name, None), ("__call__", "lower", "trace"), self.settling)

    def _hook_haiku(self, haiku: ModuleType) -> None:
        def transforming(real: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(real)
            def transform(*args: Any, **kwargs: Any) -> Any:
                pair = real(*args, **kwargs)
                init = self.initialising(pair.init)
                return pair._replace(init=init)

            return transform

        _wrap_all(haiku, ("transform", "transform_with_state"), transforming)

    def _hook_equinox(self, equinox: ModuleType) -> None:
        for module, name in (("_jit", "_JitWrapper"), ("_vmap_pmap", "_PmapWrapper")):
            # It is a method in some versions.
            for owner in (found := getattr(equinox, module, None), getattr(found, name, None)):
                _wrap_all(owner, ("_call",), self.settling)


def _wrap_all(owner: Any, names: tuple[str, ...], wrapper: Callable[[Any], Any]) -> None:
    for name in names:
        if name in getattr(owner, "__dict__", ()):
            wrap(owner, name, wrapper)
