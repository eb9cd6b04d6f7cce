"""Models calls of library functions, by their qualified names."""

from tpulint.source.resolver import Library
from tpulint.static.flow.arrays import RANDOM_DRAWS, call_array_function, dimensions, made, random_numbers
from tpulint.static.flow.builtin_calls import call_builtin, call_math
from tpulint.static.flow.control import CALLBACKS, CONTROLS, callback, control_flow
from tpulint.static.flow.datasets import split_unevenly, torch_loader
from tpulint.static.flow.draws import iterator_of
from tpulint.static.flow.loaders import preparation
from tpulint.static.flow.methods import LOGGERS
from tpulint.static.flow.values import (
    UNKNOWN,
    Data,
    Function,
    Value,
    as_data,
    constant,
    derived,
    mapped,
    parts,
    with_parts,
)
from tpulint.static.flow.walk import Call, Walk
from tpulint.static.flow.wrappers import JITS, PARTIALS, TRANSFORMS, wrap

_WRAPPERS = JITS | PARTIALS | TRANSFORMS
_DEVICE_MODULES = ("jax.numpy", "jax.nn", "jax.lax", "jax.ops", "jax.image", "jax.scipy", "jax.random")
_ITERATES_OVER = {
    "tqdm.tqdm",
    "rich.progress.track",
    "itertools.islice",
    "itertools.cycle",
    "tensorflow_datasets.as_numpy",
    "flax.jax_utils.prefetch_to_device",
}
_RETURNS_ITS_ARGUMENT = {"flax.jax_utils.unreplicate", "flax.training.common_utils.shard", "copy.copy", "copy.deepcopy"}
_RUNS_MAIN = {"absl.app.run", "fire.Fire", "typer.run", "tyro.cli"}
_OPTIMIZERS = {"adam", "adamw", "sgd", "rmsprop", "adagrad", "adafactor", "lamb", "lion", "chain"}
_SCHEDULE = "optax.Schedule"
_TAKE_A_SHAPE = ("normal", "uniform", "randint", "gumbel", "bits")


def call_library(walk: Walk, name: str, call: Call) -> Value:
    module, _, last = name.rpartition(".")
    walk.has_clock |= module in ("time", "timeit", "jax.profiler")
    if not module:
        return call_builtin(walk, name, call)
    if name in _WRAPPERS:
        return wrap(walk, name, call)
    if name in CONTROLS:
        return control_flow(walk, name, call)
    if name in CALLBACKS:
        return callback(walk, name, call)
    if last == "array_split":
        return split_unevenly(walk, call)
    if module.startswith("jax"):
        return _jax(walk, module, last, call)
    if module in ("numpy.random", "random"):
        return _random(walk, module, last, call)
    if module in ("numpy", "numpy.linalg"):
        return call_array_function(walk, last, call, "numpy")
    if module == "math":
        return call_math(walk, last, call)
    return _other(walk, name, module, last, call)


def _random(walk: Walk, module: str, name: str, call: Call) -> Value:
    if name in ("default_rng", "RandomState", "Random"):
        return Data(role="generator")
    if module == "random":
        return random_numbers(walk, "random", Call(call.node)) if name in ("randint", "uniform", "random") else UNKNOWN
    return random_numbers(walk, name, call) if name in RANDOM_DRAWS else UNKNOWN


def _jax(walk: Walk, module: str, name: str, call: Call) -> Value:
    first = call.get(0) or UNKNOWN
    if module == "jax.random" and name in _TAKE_A_SHAPE:
        array = made(walk, call, dimensions(call.get(1, "shape")), "device")
        return array._replace(prepared=preparation(walk, call.node, call.values))
    if module == "jax.random" and name in ("key", "PRNGKey", "split", "fold_in"):
        return derived(call.values, "device")
    if module == "jax.random" and name == "permutation" and call.data(1).kind == "number":
        return made(walk, call, [call.data(1)], "device")
    if module.startswith(_DEVICE_MODULES) or name == "device_put":
        return call_array_function(walk, name, call, "device")
    if name in ("device_get", "block_until_ready"):
        walk.read(call.node, f"{name}()", [first])
        fetched = name == "device_get"
        return mapped(
            first, lambda data: data._replace(step=None, kind="numpy" if fetched and data.on_device else data.kind)
        )
    if (module, name) == ("jax.tree", "map") and len(call.args) > 1:
        return _tree_map(walk, call, first, call.args[1:])
    return derived(call.values)


def _tree_map(walk: Walk, call: Call, function: Value, trees: tuple[Value, ...], depth: int = 2) -> Value:
    first = as_data(trees[0])
    if not parts(first) or not depth:
        leaves = tuple(each._replace(items=None, fields=None, element=None) for each in map(as_data, trees))
        # With `is_leaf`, or over a tree of unknown things, the leaves need not be arrays.
        result = walk.call(function, Call(call.node, leaves if "is_leaf" not in call.keywords else (), unpacked=True))
        data = as_data(result)
        return derived([data]) if data.known else data._replace(kind="tree" if data.on_device else "", role="")

    def leaf(part: Value, at: int) -> Value:
        others = (each if len(held := parts(as_data(each))) != len(parts(first)) else held[at] for each in trees[1:])
        return _tree_map(walk, call, function, (part, *others), depth - 1)

    return with_parts(first, [leaf(part, at) for at, part in enumerate(parts(first))])


def _other(walk: Walk, name: str, module: str, last: str, call: Call) -> Value:
    first = call.get(0) or UNKNOWN
    if name in _ITERATES_OVER:
        source = iterator_of(walk, call.node, first)
        return source._replace(series=None) if last == "islice" and isinstance(source, Data) else source
    if name in _RETURNS_ITS_ARGUMENT or (module == "flax.linen" and last in ("remat", "checkpoint", "scan", "vmap")):
        return first
    if name == "itertools.product":
        return Data("list", role="sweep")
    if module.startswith("optax") and last.endswith(("_schedule", "_decay")) and "constant" not in last:
        return Library(_SCHEDULE)
    if name == _SCHEDULE:
        return Data("number", loops=call.data(0).loops, changes=call.data(0).changes)
    if name == "tqdm.trange":
        return call_builtin(walk, "range", call)
    if name == "itertools.count":
        return call_builtin(walk, "range", Call(call.node, (first if call.args else constant(0), UNKNOWN)))
    if name in _RUNS_MAIN and isinstance(first, Function):
        return walk.call(first, Call(call.node, unpacked=True))
    if module in ("time", "timeit") and not walk.trace:
        walk.on_host()
        for during in walk.passes:
            during.is_timed = True
    elif name == "wandb.log" or (module == "logging" and last in LOGGERS) or name == "tqdm.tqdm.write":
        walk.read(call.node, f"{module.rpartition('.')[2]}.{last}()", call.values)
        walk.on_host()
    elif module == "optax" and last in _OPTIMIZERS:
        return Data(birth=walk.birth("optimizer", call.node))
    elif name.endswith("TrainState.create"):
        return Data("tree", fields=call.keywords, role="record")
    elif name in ("flax.nnx.Cache", "flax.nnx.Variable"):
        return Data(fields={"value": first})
    elif name == "dataclasses.replace" and isinstance(first, Data) and first.fields:
        return first._replace(fields={**first.fields, **call.keywords})
    elif name == "flax.nnx.Optimizer":
        return Data(birth=call.data(1, "tx").birth)
    elif module.startswith("torch.utils.data") and last == "DataLoader":
        return torch_loader(walk, call)
    elif (module.startswith("torch.utils.data") and last == "TensorDataset") or name == "torch.from_numpy":
        return Data(length=call.data(0).length)
    return derived(call.values)
