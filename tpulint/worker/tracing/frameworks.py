"""Makes a call on a Linen, NNX, Equinox, Haiku or Keras model a pure function of arrays."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from tpulint.ir.program import Frame
from tpulint.worker.runtime.frames import made_at
from tpulint.worker.runtime.keras_import import keras_package, require_jax_backend
from tpulint.worker.tracing import keras_state
from tpulint.worker.tracing.nnx_metadata import with_stated_shardings

Framework = Literal["linen", "nnx", "equinox", "haiku", "keras"]
_PACKAGES: dict[Framework, str] = {"linen": "flax.linen", "nnx": "flax.nnx", "equinox": "equinox", "haiku": "haiku"}
_HELD_AS: tuple[Literal["", "parameter", "state"], ...] = ("parameter", "state", "")
Namer = Callable[[Sequence[Any]], str]


@dataclass(frozen=True)
class Call:
    make_callee: Callable[[], Any]
    """Deferred, because a Haiku module can be built only inside its transform."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


class Pure(NamedTuple):
    """A call as a pure function of flat arrays, which `jax.make_jaxpr` can trace."""

    function: Callable[..., tuple[Any, Any]]
    """From the arrays to the call's result and the state that it changed."""
    arrays: list[Any]
    weights: list[bool]
    """Which of the arrays a module holds as its parameters."""
    names: list[str]
    made_at: list[tuple[Frame, ...]]
    held_as: list[Literal["", "parameter", "state"]]
    is_keras: bool = False


def library(framework: Framework) -> Any:
    """The framework's package if it has been imported. None is imported just to ask."""
    return keras_package() if framework == "keras" else sys.modules.get(_PACKAGES[framework])


def framework_of(kind: Any) -> Framework | None:
    if inspect.isclass(kind):
        # First, since a Keras layer can be an NNX module too.
        if issubclass(kind, getattr(library("keras"), "Layer", ())):
            return "keras"
        for framework in _PACKAGES:
            if issubclass(kind, getattr(library(framework), "Module", ())):
                return framework
    return None


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OUSM"
    return isinstance(value, jax.Array | jax.ShapeDtypeStruct)


def is_transformed(value: Any) -> bool:
    """Whether it is the pair of `init` and `apply` that Haiku makes of a function."""
    haiku = library("haiku")
    return bool(haiku) and isinstance(value, haiku.Transformed | haiku.TransformedWithState)


def _is_nnx_object(value: Any) -> bool:
    return isinstance(value, getattr(library("nnx"), "Pytree", ()))


def _dotted(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".").removesuffix(".value")


def _argument_namer(callee: Any) -> Namer:
    """Names a path into `(args, kwargs)`."""
    names = positional_names(callee)

    def name(path: Sequence[Any]) -> str:
        if path[0].idx == 1:
            return _dotted(path[1:])
        position = path[1].idx
        return _dotted([names[position] if position < len(names) else f"argument{position + 1}", *path[2:]])

    return name


def _module_namer(method: Any) -> Namer:
    """Names a path into `(weights, state, (args, kwargs))`."""
    argument = _argument_namer(method)
    return lambda path: argument(path[1:]) if path[0].idx == 2 else _dotted(path[1:])


def _lift(
    weights: Any,
    state: Any,
    inputs: Any,
    run: Callable[[Any, Any, Any], tuple[Any, Any]],
    name: Namer = _dotted,
    places: Mapping[int, tuple[Frame, ...]] = {},
) -> Pure:
    """Makes the arrays in these trees arguments. Other leaves, such as `train=False`, stay Python values."""
    with_paths, structure = jax.tree.flatten_with_path((weights, state, inputs))
    leaves = [leaf for _, leaf in with_paths]
    slots = [index for index, leaf in enumerate(leaves) if is_array(leaf)]
    weight_count = len(jax.tree.leaves(weights))

    def function(*arrays: Any) -> tuple[Any, Any]:
        filled = list(leaves)
        for slot, array in zip(slots, arrays):
            filled[slot] = array
        return run(*jax.tree.unflatten(structure, filled))

    names = [name(with_paths[slot][0]) for slot in slots]
    arrays = [leaves[slot] for slot in slots]
    made = [places.get(id(array)) or made_at(array) for array in arrays]
    held = [_HELD_AS[with_paths[slot][0][0].idx] for slot in slots]
    return Pure(function, arrays, [slot < weight_count for slot in slots], names, made, held)


def without_partials(
    callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The same call, with what a `partial` holds among its arguments."""
    while type(callee) is functools.partial:
        callee, args, kwargs = callee.func, (*callee.args, *args), {**callee.keywords, **kwargs}
    return callee, args, kwargs


def positional_names(callee: Any) -> list[str]:
    try:
        parameters = inspect.signature(callee).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def purify(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, train: bool = False) -> Pure:
    callee, args, kwargs = without_partials(callee, args, kwargs)
    owner, method = (callee.__self__, callee.__name__) if inspect.ismethod(callee) else (callee, "__call__")
    if (
        framework_of(type(owner)) == "linen"
        and getattr(owner, "scope", None) is None
        and not method.startswith(("apply", "init"))
    ):
        return _linen(owner, method, args, kwargs)
    if is_transformed(callee):
        return _haiku(callee, args, kwargs)
    if not callable(callee):
        raise TypeError(f"a value of type {type(callee).__name__} cannot be called")
    if library("keras") and (pure := _keras(callee, args, kwargs, train)):
        return pure
    if _is_nnx_object(owner):
        unbound = getattr(type(owner), method, None)
        return _plain(lambda self, *args, **kw: getattr(self, method)(*args, **kw), (owner, *args), kwargs, unbound)
    if framework_of(type(callee)) == "equinox":
        return _plain(lambda self, *args, **kw: self(*args, **kw), (callee, *args), kwargs, type(callee).__call__)
    return _plain(callee, args, kwargs)


def purify_haiku(call: Call) -> Pure:
    transformed = library("haiku").transform_with_state(lambda *args, **kwargs: call.make_callee()(*args, **kwargs))
    return _haiku(transformed, call.args, call.kwargs)


def _initial(init: Callable[..., Any], inputs: Any) -> tuple[Any, dict[int, tuple[Frame, ...]]]:
    """Abstract weights, and by each one's id, where it was made."""
    places: list[tuple[Frame, ...]] = []

    def run(_weights: Any, _state: Any, inputs: Any) -> tuple[Any, Any]:
        weights = init(*inputs[0], **inputs[1])
        places.extend(map(made_at, jax.tree.leaves(weights)))
        return weights, None

    pure = _lift(None, None, inputs, run)
    weights = jax.eval_shape(pure.function, *pure.arrays)[0]
    return weights, dict(zip(map(id, jax.tree.leaves(weights)), places))


def _haiku(transformed: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pure:
    def init(*args: Any, **kwargs: Any) -> Any:
        try:
            return transformed.init(jax.random.key(0), *args, **kwargs)
        except ValueError as error:
            if "perhaps set an init function" not in str(error):
                raise
        # Haiku's BatchNorm makes its averages only while training.
        in_training = jax.tree.map(lambda leaf: True if leaf is False else leaf, (args, kwargs))
        return transformed.init(jax.random.key(0), *in_training[0], **in_training[1])

    has_state = isinstance(transformed, library("haiku").TransformedWithState)
    takes_rng = "rng" in inspect.signature(transformed.apply, follow_wrapped=False).parameters
    initial, places = _initial(init, (args, kwargs))
    params, state = initial if has_state else (initial, None)

    def run(params: Any, state: Any, inputs: Any) -> tuple[Any, Any]:
        context = [state] * has_state + [jax.random.key(0)] * takes_rng
        result = transformed.apply(params, *context, *inputs[0], **inputs[1])
        return (result[0], result[1]) if has_state else (result, None)

    return _lift(params, state, (args, kwargs), run, _module_namer(None), places)


def _linen(module: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pure:
    def bound(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        # Closing over the arguments keeps a model's own `rngs` or `mutable` apart from those of `apply`.
        return lambda module: getattr(module, method)(*args, **kwargs)

    # A model may define an `init` or `apply` of its own, with other arguments.
    base = library("linen").Module

    def streams() -> dict[str, Any]:
        # Linen takes any stream that it is not given from `params`.
        return {"params": jax.random.key(0), "dropout": jax.random.key(1)}

    initial, places = _initial(lambda *a, **k: base.init(module, streams(), method=bound(*a, **k)), (args, kwargs))
    state = dict(initial)
    params = {"params": state.pop("params")} if "params" in state else {}

    def run(params: Any, state: Any, inputs: Any) -> tuple[Any, Any]:
        call = bound(*inputs[0], **inputs[1])
        result, state = base.apply(module, params | state, method=call, rngs=streams(), mutable=list(state))
        return result, state

    return _lift(params, state, (args, kwargs), run, _module_namer(getattr(module, method, None)), places)


def _keras(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], train: bool) -> Pure | None:
    """None for a call with another framework's modules. A Keras model that it only closes over gives weights too."""
    owner = callee.__self__ if inspect.ismethod(callee) else callee
    leaves = jax.tree.leaves((owner, args, kwargs), is_leaf=lambda value: bool(framework_of(type(value))))
    layers = [leaf for leaf in leaves if framework_of(type(leaf))]
    if any(framework_of(type(layer)) != "keras" for layer in layers):
        return None
    if layers:
        require_jax_backend()
    elif library("keras").config.backend() != "jax":
        return None
    if owner is not callee and callee.__name__.startswith("stateless_"):
        # It is given its variables.
        layers = []
    is_layer = framework_of(type(callee)) == "keras"
    signed = callee.call if is_layer else callee
    if is_layer and train and "training" not in positional_names(signed)[: len(args)]:
        kwargs = {"training": True} | kwargs
    inputs = jax.tree.map(lambda x: keras_state.array_of(x) if keras_state.is_variable(x) else x, (args, kwargs))
    if not keras_state.is_built(layers):
        first = _lift(None, None, inputs, lambda _weights, _state, given: (callee(*given[0], **given[1]), None))
        with library("keras").StatelessScope():
            jax.eval_shape(lambda *arrays: first.function(*arrays)[1], *first.arrays)
    groups = keras_state.variables_of(layers)

    def run(weights: Any, state: Any, inputs: Any) -> tuple[Any, Any]:
        with keras_state.stateless([*groups[0], *groups[1]], [*weights, *state]) as assigned:
            return callee(*inputs[0], **inputs[1]), assigned()

    def name(path: Sequence[Any]) -> str:
        is_input = path[0].idx == 2
        return _argument_namer(signed)(path[1:]) if is_input else keras_state.name_of(groups[path[0].idx][path[1].idx])

    weights, state = ([keras_state.array_of(variable) for variable in group] for group in groups)
    pure = _lift(weights, state, inputs, run, name, keras_state.places_of(layers))
    # A frozen layer's weights are parameters too. Their names tell them from statistics and seeds.
    return pure._replace(is_keras=bool(layers), held_as=["parameter" if held else "" for held in pure.held_as])


def _plain(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], signed: Any = None) -> Pure:
    """Modules among the arguments give the weights. NNX ones are rebuilt inside the trace, where they may change.

    `signed` is a function whose signature names the arguments, if the callee's does not.
    """
    nnx = library("nnx")

    def is_module(value: Any) -> bool:
        return _is_nnx_object(value) or framework_of(type(value)) == "equinox"

    with_paths, structure = jax.tree.flatten_with_path((args, kwargs), is_leaf=is_module)
    leaves, argument = [leaf for _, leaf in with_paths], _argument_namer(signed or callee)
    graphs = {index: leaf for index, leaf in enumerate(leaves) if _is_nnx_object(leaf)}
    trees = {index: leaf for index, leaf in enumerate(leaves) if is_module(leaf) and index not in graphs}
    others = {index: leaf for index, leaf in enumerate(leaves) if not is_module(leaf)}
    graph, params, state = nnx.split(graphs, nnx.Param, ...) if graphs else (None, None, None)
    if graphs:
        params, state = with_stated_shardings((params, state), nnx)

    def run(weights: Any, state: Any, others: Any) -> tuple[Any, Any]:
        params, trees = weights
        before = jax.tree.leaves((params, state))
        rebuilt = nnx.merge(graph, params, state, copy=True) if graphs else {}
        filled = rebuilt | trees | others
        args, kwargs = jax.tree.unflatten(structure, [filled[index] for index in range(len(leaves))])
        result = callee(*args, **kwargs)
        unchanged = set(map(id, before))
        after = jax.tree.leaves(nnx.state(rebuilt)) if graphs else []
        return result, [leaf for leaf in after if id(leaf) not in unchanged]

    def name(path: Sequence[Any]) -> str:
        index, *rest = path[2:] if path[0].idx == 0 else path[1:]
        return _dotted([argument(with_paths[index.key][0]), *rest])

    return _lift((params, trees), state, others, run, name)
