"""Python's built-in functions."""

import ast
import math

from tpulint.static.flow.arithmetic import changing, size_of
from tpulint.static.flow.arrays import rounded
from tpulint.static.flow.draws import describe, draw, iterator_of
from tpulint.static.flow.hazards import needs_concrete
from tpulint.static.flow.indexing import length_of
from tpulint.static.flow.iteration import call_in_loop
from tpulint.static.flow.loops import Cause, Loop
from tpulint.static.flow.names import ancestry, call_member, lookup
from tpulint.static.flow.sizes import MOST_BUCKETS, Size
from tpulint.static.flow.values import (
    UNKNOWN,
    Data,
    Instance,
    Series,
    Value,
    Wrapped,
    as_data,
    constant,
    derived,
    element_of,
)
from tpulint.static.flow.walk import Call, Walk


def call_builtin(walk: Walk, name: str, call: Call) -> Value:
    first = call.get(0) or UNKNOWN
    match name:
        case "print" | "str" | "repr" | "format":
            walk.read(call.node, f"{name}()", call.args)
            if name == "print":
                walk.on_host()
            return Data("text")
        case "float" | "int" | "bool":
            return as_number(walk, call, as_data(first), f"{name}()")
        case "round" | "abs" if as_data(first).on_device:
            return first
        case "len":
            if isinstance(first, Instance):
                return call_member(walk, first, "__len__", Call(call.node))
            return _length(walk, call)
        case "range" if call.args and not call.unpacked:
            return _range(walk, call)
        case "slice" if len(call.args) == 2 and not any(each == constant(None) for each in call.args):
            bounds = tuple(call.data(at)._replace(size=size_of(call.data(at), call.written(at))) for at in (0, 1))
            return derived(bounds)._replace(series=Series("slice", bounds))
        case "enumerate" | "zip":
            sources = tuple(iterator_of(walk, call.node, each) for each in call.args[: 1 if name != "zip" else None])
            if call.unpacked or not sources:
                return derived(call.values)
            return derived(sources, "list")._replace(series=Series("zip" if name == "zip" else "enumerate", sources))
        case "list" | "tuple" | "iter" | "sorted" | "reversed":
            return _listed(walk, name, call)
        case "dict":
            return first if call.args else Data(fields=call.keywords)
        case "next":
            return _next(walk, call, first)
        case "map" if len(call.args) == 2:
            return each_of(walk, call, first, call.args[1])
        case "max" | "min":
            return _extreme(walk, name, call)
        case "super":
            return _super(walk)
        case "isinstance" | "hasattr" | "callable" | "type" | "id":
            return UNKNOWN
    return derived(call.values)


def as_number(walk: Walk, call: Call, data: Data, form: str) -> Data:
    if data.on_device:
        walk.read(call.node, form, [data])
        needs_concrete(walk, call.node, "value", data)
    if data.integer is not None or data.role == "batch_count":
        return data
    if data.kind == "number" and form == "int()" and not data.size:
        return Data("number", loops=data.loops)
    if data.changes and form != "bool()":
        return Data("number", size=data.size, loops=data.loops, changes=data.changes)
    if data.step and form != "bool()" and data.role != "mask" and data.loops & walk.loops:
        return changing(Cause("data", walk.place(call.node), data.loops & walk.loops))
    return Data("number", loops=data.loops)


def _length(walk: Walk, call: Call) -> Data:
    data = call.data(0)
    if data.kind == "shape":
        return Data("number")
    if data.items:
        return constant(len(data.items))
    return length_of(walk, call.node, call.written(0), data)


def _range(walk: Walk, call: Call) -> Data:
    bounds = []
    for at, value in enumerate(call.args[:3]):
        data = as_data(value)
        if data.on_device:
            needs_concrete(walk, call.node, "count", data)
            walk.read(call.node, "range()", [data])
        bounds.append(data._replace(size=size_of(data, call.written(at))))
    zero, one = (constant(number)._replace(size=Size.of(number)) for number in (0, 1))
    start, stop, step = [zero, *bounds, one] if len(bounds) == 1 else [*bounds, one][:3]
    varies = stop.changes._replace(axis=0) if stop.changes and start.known and step.integer == 1 else None
    loops = start.loops | stop.loops
    return Data("list", element=Data("number"), loops=loops, varies=varies, series=Series("range", (start, stop, step)))


def _listed(walk: Walk, name: str, call: Call) -> Value:
    if not call.args:
        return Data("list", items=())
    source = iterator_of(walk, call.node, call.args[0])
    data = as_data(source)
    if name == "iter" or data.kind in ("list", "shape"):
        return source
    return Data("list", element=element_of(data), loops=data.loops, length=data.length, varies=data.varies)


def _next(walk: Walk, call: Call, source: Value) -> Value:
    if isinstance(source, Instance):
        return call_member(walk, source, "__next__", Call(call.node))
    data = as_data(source)
    # The first item of something made on this pass, as in a search among buckets, is not a new one each time.
    if isinstance(call.written(0), ast.GeneratorExp | ast.Call):
        return derived([data])
    return element_of(data, walk.loops)


def each_of(walk: Walk, call: Call, function: Value, source: Value) -> Data:
    """`map(function, source)`."""
    source = iterator_of(walk, call.node, source)
    loop = describe(Loop(walk.place(call.node)), source)
    result = call_in_loop(walk, loop, function, lambda: draw(walk, call.node, source, loop))
    return Data("list", element=result, loops=as_data(source).loops)


def _extreme(walk: Walk, name: str, call: Call) -> Value:
    if len(call.args) == 1:
        item = as_data(element_of(call.args[0]))
        loops = item.loops & walk.loops
        if name == "max" and item.role == "length" and loops and not walk.trace and "key" not in call.keywords:
            return changing(Cause("longest", walk.place(call.node), loops))
        return derived(call.values, "number" if item.kind == "number" else "")
    numbers = [as_data(each) for each in call.args]
    if array := next((each for each in numbers if each.kind == "device"), None):
        walk.read(call.node, f"{name}()", [array])
        needs_concrete(walk, call.node, "branch", array)
    if numbers and all(each.integer is not None for each in numbers):
        return constant((max if name == "max" else min)(each.integer or 0 for each in numbers))
    # A bound only clips what changes, as the end of an array clips a slice.
    moving = [each for each in numbers if each.changes]
    few = name == "min" and any(each.integer is not None and each.integer <= MOST_BUCKETS for each in numbers)
    if len(moving) == 1 and not few and (cause := moving[0].changes):
        size = moving[0].size
        if size is None or (size.grows and len(size.terms) > 1):
            return moving[0]
        if size.grows and name == "min":
            return changing(cause._replace(place=walk.place(call.node)))
    return derived(numbers, "number" if any(each.kind == "number" for each in numbers) else "")


def _super(walk: Walk) -> Value:
    instance, function = lookup(walk, "self"), walk.stack[-1].function
    if isinstance(instance, Instance) and function:
        for cls in ancestry(walk, instance.of):
            if any(statement is function.node for statement in cls.node.body):
                return Wrapped("decorated", cls, "super", (instance,))
    return UNKNOWN


def call_math(walk: Walk, name: str, call: Call) -> Value:
    data = call.data(0)
    walk.read(call.node, f"math.{name}()", [data] if data.on_device else [])
    if name == "ceil" and isinstance(data.constant, int | float):
        return constant(math.ceil(data.constant))
    if name in ("ceil", "floor"):
        return rounded(data if name == "ceil" else data._replace(role=""))
    smooth = name in ("cos", "sin", "exp", "sqrt")
    return Data("number", loops=data.loops, changes=data.changes if smooth else None)
