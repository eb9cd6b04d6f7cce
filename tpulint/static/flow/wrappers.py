"""Every way to jit, transform or decorate a function."""

import ast
import re
from dataclasses import replace

from tpulint.source.bindings import positional_names
from tpulint.source.resolver import Library
from tpulint.static.flow.values import (
    Birth,
    Data,
    Function,
    Instance,
    Statics,
    Value,
    Wrapped,
    as_data,
    derived,
    innermost,
    sequence,
)
from tpulint.static.flow.walk import Call, Walk, spelled

FILTERED = frozenset({"equinox.filter_jit", "equinox.filter_pmap"})
"""These trace arrays, and hold every other argument static."""
NNX_SCAN = "flax.nnx.scan"
JITS = FILTERED | {"jax.jit", "jax.pmap", "flax.nnx.jit", "flax.nnx.pmap", NNX_SCAN}
PARTIALS = frozenset({"functools.partial", "jax.tree_util.Partial", "equinox.Partial", "flax.nnx.cached_partial"})
TRANSFORMS = frozenset(
    {
        *(f"jax.{name}" for name in ("vmap", "grad", "value_and_grad", "checkpoint", "remat", "shard_map")),
        *(f"jax.{name}" for name in ("jacfwd", "jacrev", "jacobian", "hessian", "named_call")),
        *(f"flax.nnx.{name}" for name in ("vmap", "grad", "value_and_grad", "remat", "shard_map")),
        *(f"equinox.filter_{name}" for name in ("vmap", "grad", "value_and_grad", "checkpoint")),
        *(f"haiku.{name}" for name in ("transform", "transform_with_state", "without_apply_rng")),
    }
)
_MAKES_JIT = re.compile("jit|pmap")
_KEEPS_SIGNATURE = ("compact", "named_scope", "wraps", "jaxtyped", "typechecked", "beartype")


def wrap(walk: Walk, by: str, call: Call) -> Value:
    """A call of one of JITS, PARTIALS or TRANSFORMS."""
    inner = call.get(0, "fun", "f")
    keywords = tuple(call.keywords.items())
    if inner is None:
        return Wrapped("partial", Library(by), keywords=keywords, statics=Statics(complete=not call.unpacked))
    if by in PARTIALS:
        # The others are pytrees or caches, and compare by what they hold.
        birth = walk.birth("partial", call.node) if by == "functools.partial" else birth_of(inner)
        return Wrapped("partial", inner, by, call.args[1:], keywords, Statics(complete=not call.unpacked), birth)
    if by in TRANSFORMS:
        birth = walk.birth(f"{by.rpartition('.')[2]}(...)", call.node)
        return Wrapped("transform", inner, by, keywords=keywords, birth=birth)
    birth = birth_of(inner)
    statics = _statics(call)
    if by == NNX_SCAN:
        # It is mostly met inside a model, which is jitted as a whole, and what it broadcasts may be static.
        birth, statics = None, Statics(complete=False)
    elif by.startswith("flax.nnx"):
        birth = birth or walk.birth(f"nnx.{by.rpartition('.')[2]} wrapper", call.node)
    elif by in FILTERED and isinstance(inner, Wrapped) and inner.how in ("method", "transform"):
        # Equinox makes pytrees of its methods and transforms, and compares what they hold.
        birth = birth_of(inner.inner)
    jit = Wrapped("jit", inner, by, statics=statics, birth=birth, place=walk.place(call.node))
    if isinstance(function := innermost(inner), Function):
        walk.results.jitted.setdefault(function.node, jit)
    walk.on_device()
    return jit


def birth_of(value: Value) -> Birth | None:
    return value.birth if isinstance(value, Function | Wrapped) else None


def _statics(call: Call) -> Statics:
    found: list[Data] = []
    for option in ("static_argnums", "static_argnames", "static_broadcasted_argnums"):
        if option in call.keywords:
            data = call.data(None, option)
            found += [data] if data.items is None else map(as_data, data.items)
    positions = frozenset(each.integer for each in found if each.integer is not None)
    names = frozenset(each.constant for each in found if isinstance(each.constant, str))
    return Statics(positions, names, not call.unpacked and all(each.known for each in found))


def decorate(walk: Walk, node: ast.expr, value: Value) -> Value:
    name = spelled(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]
    if name in ("staticmethod", "classmethod"):
        return Wrapped("static" if name == "staticmethod" else "decorated", value, name)
    if name in ("property", "cached_property"):
        return Wrapped("property", value, name)
    if "cache" in name or "memo" in name:
        return replace(value, cached=True) if isinstance(value, Function) else value
    if name in _KEEPS_SIGNATURE:
        return value
    decorator = walk.evaluate(node)
    core = innermost(decorator)
    if (isinstance(core, Library) and (core.name in JITS or core.name in TRANSFORMS)) or (
        isinstance(core, Function) and core.scope.module.mentions(_MAKES_JIT, core.node)
    ):
        return walk.call(decorator, Call(node, (value,)))
    # It may supply arguments of its own, as those of click and gin do.
    return Wrapped("decorated", value, name, statics=Statics(complete=False), birth=birth_of(value))


def call_transformed(walk: Walk, wrapped: Wrapped, call: Call) -> Value:
    by, inner = wrapped.by, wrapped.inner
    if by == "flax.linen.apply":
        if "method" in call.keywords or not isinstance(inner, Instance):
            return derived(call.values)
        keywords = {name: value for name, value in call.keywords.items() if name not in ("rngs", "mutable")}
        result = walk.call(inner, call._replace(args=call.args[1:], keywords=keywords))
        return sequence([result, derived(call.values)]) if "mutable" in call.keywords else result
    if by.startswith("haiku."):
        if by == "haiku.without_apply_rng":
            return walk.call(inner, call._replace(args=call.args[:1] + call.args))
        result = walk.call(inner, call._replace(args=call.args[2 + by.endswith("state") :]))
        return derived(call.values) if by.endswith("state") else result
    result = walk.call(inner, call)
    if "grad" not in by:
        return result._replace(length=None) if isinstance(result, Data) else result
    gradient = derived(call.values, "tree")._replace(step=as_data(result).step)
    if "value_and" in by:
        return sequence([result, gradient])
    return derived(call.values) if "has_aux" in dict(wrapped.keywords) else gradient


def parameters(value: Value) -> list[str]:
    """The names of a callable's positional parameters, as far as they are known."""
    if isinstance(value, Function):
        return positional_names(value.node)
    if not isinstance(value, Wrapped) or value.by.startswith(("haiku.", "flax.linen.")):
        return []
    return parameters(value.inner)[len(value.args) :]


def name_of(value: Value) -> str:
    core = innermost(value)
    return core.name if isinstance(core, Function) and core.name != "lambda" else ""
