"""Attributes of modules, objects and arrays."""

import ast

from tpulint.source.module import File
from tpulint.source.resolver import Library
from tpulint.static.flow.names import bound, class_member, foreign_bases, value_of
from tpulint.static.flow.values import UNKNOWN, Class, Data, Instance, Traced, Value, Wrapped, derived
from tpulint.static.flow.walk import Call, Walk

_METADATA = {"dtype", "ndim", "size", "nbytes", "itemsize", "sharding", "device", "aval", "weak_type"}


def attribute(walk: Walk, owner: Value, node: ast.Attribute) -> Value:
    name = node.attr
    found: Value | None = None
    match owner:
        case Library() | File():
            return value_of(walk, walk.resolver.members([owner], [name]))
        case Data():
            return _of_data(owner, name)
        case Instance():
            found = _of_instance(walk, owner, node)
        case Class():
            found = class_member(walk, owner, name)
            if isinstance(found, Wrapped) and found.by == "classmethod":
                return Wrapped("method", found.inner, args=(owner,))
            if found is None and name == "create" and any("TrainState" in base for base in foreign_bases(walk, owner)):
                return Library("flax.training.train_state.TrainState.create")
        case Wrapped(by="super", inner=Class() as cls, args=(Instance() as instance,)):
            member = class_member(walk, cls, name, inherited=True)
            found = member and bound(walk, member, instance, node)
        case Wrapped(how="transform") if owner.by.startswith("haiku.") and name == "apply":
            return owner
    return UNKNOWN if found is None else found


def _of_instance(walk: Walk, instance: Instance, node: ast.Attribute) -> Value | None:
    name = node.attr
    if name in instance.attributes:
        return instance.attributes[name]
    member = class_member(walk, instance.of, name)
    if isinstance(member, Wrapped) and member.how == "property":
        with walk.guarded(member.by == "cached_property"):
            return walk.call(member.inner, Call(node, (instance,)))
    if member is not None:
        return bound(walk, member, instance, node)
    if name == "apply" and "flax.linen.Module" in foreign_bases(walk, instance.of):
        return Wrapped("transform", instance, "flax.linen.apply", birth=walk.birth("bound method", node))
    return None


def _of_data(data: Data, name: str) -> Value:
    if data.fields and name in data.fields:
        return data.fields[name]
    if data.birth and name in ("init", "update"):
        return Wrapped("decorated", UNKNOWN, birth=data.birth)
    if name == "shape":
        return Data("shape", length=data.length, loops=data.loops, varies=data.varies)
    if name in _METADATA:
        return UNKNOWN
    if name == "at" and data.kind != "numpy":
        return data._replace(role="indexer")
    if name in ("T", "mT", "real", "imag"):
        return data._replace(length=None, varies=data.varies and data.varies._replace(axis=None))
    if data.kind == "tree":
        # A field of a pytree may be static.
        return Data("tree", loops=data.loops, step=data.step, traced=min(data.traced, Traced.MAYBE))
    return derived([data]) if data.loops or data.traced else UNKNOWN
