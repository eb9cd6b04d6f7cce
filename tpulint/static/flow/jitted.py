"""A call of a jitted function: what makes it compile again, and what it returns."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.static.flow.faults import Fault, Kind
from tpulint.static.flow.loaders import loader_fault
from tpulint.static.flow.loops import Cause, StepCall
from tpulint.static.flow.values import (
    UNKNOWN,
    Birth,
    Data,
    Function,
    Instance,
    Traced,
    Value,
    Wrapped,
    innermost,
    mapped,
    parts,
    with_parts,
    within,
)
from tpulint.static.flow.walk import Call, Trace, Walk, spelled
from tpulint.static.flow.wrappers import FILTERED, NNX_SCAN, name_of, parameters

_DEEPEST_ARGUMENT = 5
"""Containers can share their parts, so a tree of them can be exponentially larger than its source."""


class Argument(NamedTuple):
    name: str
    value: Value
    static: bool


def call_jitted(walk: Walk, jit: Wrapped, call: Call) -> Value:
    if walk.trace:
        with walk.tracing(walk.trace._replace(in_loop=walk.trace.in_loop or jit.by == NNX_SCAN)):
            return walk.call(jit.inner, call)
    arguments = list(_arguments(jit, call))
    if jit.by == NNX_SCAN:
        _trace(walk, jit, call, arguments)
        return UNKNOWN
    name = _callee_name(jit, call)
    if walk.passes:
        _report(walk, jit, call, name, arguments)
    loops_before = walk.compiled_loops
    result = _trace(walk, jit, call, arguments)
    step = None
    if during := walk.current:
        during.has_step = True
        during.has_long_step |= walk.compiled_loops > loops_before
        during.feeds_step |= any(during.loop in data.loops for data in within(call.values))
        walk.on_device()
        walk.note_inner_step()
        step = StepCall(walk.place(call.node), during, name)
    return _returned(walk, result, step)


def trace_alone(walk: Walk, jit: Wrapped) -> None:
    """Walks a jitted function that no known call reaches. A parameter with a default may never be passed."""
    function = innermost(jit)
    assert isinstance(function, Function) and jit.place
    names, signature = parameters(jit.inner), function.node.args
    optional = {each.arg for each in signature.args[len(signature.args) - len(signature.defaults) :]}
    if isinstance(jit.inner, Wrapped):
        optional |= {name for name, _ in jit.inner.keywords}
    required = next((at for at, name in enumerate(names) if name in optional), len(names))
    call = Call(jit.place.node, (UNKNOWN,) * required, unpacked=True)
    _trace(walk, jit, call, list(_arguments(jit, call)))


def _callee_name(jit: Wrapped, call: Call) -> str:
    callee = getattr(call.node, "func", None)
    return spelled(callee) if isinstance(callee, ast.Name | ast.Attribute) else name_of(jit) or "the jitted function"


def _arguments(jit: Wrapped, call: Call) -> Iterator[Argument]:
    names, statics = parameters(jit.inner), jit.statics
    positions = {at if at >= 0 else at + len(call.args) for at in statics.positions}
    static_names = statics.names | {name for at, name in enumerate(names) if at in positions}
    for at, value in enumerate(call.args):
        name = names[at] if at < len(names) else ""
        yield Argument(name, value, at in positions or name in static_names)
    for name, value in call.keywords.items():
        yield Argument(name, value, name in static_names)


def _trace(walk: Walk, jit: Wrapped, call: Call, arguments: list[Argument]) -> Value:
    assert jit.place
    hidden_statics = isinstance(jit.inner, Wrapped) and jit.inner.how == "decorated"
    sure, filtered = jit.statics.complete and not hidden_statics, jit.by in FILTERED
    values = [each.value if each.static else as_tracer(each.value, sure, filtered) for each in arguments]
    count = len(call.args)
    with walk.tracing(Trace(jit.place, walk.guards, jit.by == NNX_SCAN, depth=len(walk.stack))):
        return walk.call(
            jit.inner, call._replace(args=tuple(values[:count]), keywords=dict(zip(call.keywords, values[count:])))
        )


def as_tracer(
    value: Value, sure: bool = True, filtered: bool = False, *, field: bool = False, depth: int = _DEEPEST_ARGUMENT
) -> Value:
    """What compiled code sees of an argument. A `field` of a record may be declared static."""
    if not isinstance(value, Data) or value.kind == "text" or (value.known and value.constant is None):
        return value
    if value.kind == "list" or value.fields is not None:
        if not depth:
            return Data(traced=Traced.MAYBE)
        field |= value.role == "record"
        return with_parts(
            value, [as_tracer(part, sure, filtered, field=field, depth=depth - 1) for part in parts(value)]
        )
    is_array = value.kind in ("device", "numpy")
    if not is_array and (filtered or field or not sure) and value.kind in ("number", "shape"):
        return value
    traced = Traced.SURELY if sure and (is_array or not (filtered or field)) else Traced.MAYBE
    return Data(
        "device" if is_array or value.kind == "number" else "tree",
        varies=value.varies,
        joins=value.joins,
        traced=traced,
        role="mask" if value.role == "mask" else "",
    )


def _returned(walk: Walk, result: Value, step: StepCall | None) -> Value:
    loops = walk.loops

    def on_device(data: Data) -> Data:
        if data.kind == "text" or (data.known and data.constant is None):
            return data
        if parts(data):
            return data._replace(traced=Traced.NO, loops=loops)
        return Data(
            "device" if data.kind in ("device", "number", "numpy") else "tree",
            loops=loops,
            varies=data.varies if data.varies and data.varies.form == "grown" else None,
            joins=data.joins,
            step=step,
            role="mask" if data.role == "mask" else "",
        )

    return mapped(result if isinstance(result, Data) else UNKNOWN, on_device)


def _report(walk: Walk, jit: Wrapped, call: Call, name: str, arguments: list[Argument]) -> None:
    place = walk.place(call.node)
    if jit.birth and jit.place and jit.birth.during in walk.passes:
        birth = jit.birth
        fault = Fault("fresh_function", jit.place, birth.what, name, birth.place, (place,), birth.during.loop.count)
        birth.during.faults.append(fault)
        return
    for argument in arguments:
        subject = f"`{argument.name}` of `{name}`" if argument.name else f"an argument of `{name}`"
        for what, origin, during in _births(argument, jit):
            if during in walk.passes:
                during.faults.append(Fault("fresh_argument", place, what, subject, origin, passes=during.loop.count))
        for data in within([argument.value]):
            if argument.static or (jit.by in FILTERED and data.kind in ("number", "text")):
                _blame(walk, "changing_static", call, subject, data.changes)
            _blame(walk, "varying_argument", call, subject, data.varies)
        if jit.by.startswith("flax.nnx"):
            for data in within(_state(argument.value)):
                _blame(walk, "varying_argument", call, subject, data.varies)
    if walk.always(walk.passes[-1]) and (slow := loader_fault(call.values, place)):
        walk.passes[-1].faults.append(slow)


def _state(value: Value, depth: int = 3) -> Iterator[Value]:
    """The arrays that an NNX module and its layers hold, such as a cache."""
    if isinstance(value, Instance) and depth:
        for held in value.attributes.values():
            yield held
            for layer in parts(held)[:1] if isinstance(held, Data) else [held]:
                yield from _state(layer, depth - 1)


def _births(argument: Argument, jit: Wrapped) -> Iterator[Birth]:
    """Functions and optimizers are never traced, and compare by identity. Bound methods compare equal."""
    if isinstance(argument.value, Instance) and argument.value.birth and (argument.static or jit.by in FILTERED):
        yield argument.value.birth
    for value in (argument.value, *(part for data in within([argument.value], 1) for part in parts(data))):
        if isinstance(value, Data | Function | Wrapped) and value.birth and value.birth.what != "bound method":
            yield value.birth


def _blame(walk: Walk, kind: Kind, call: Call, subject: str, cause: Cause | None) -> None:
    during = walk.pass_of(cause)
    if not cause or not during or cause.bucketed:
        return
    loop = during.loop
    fault = Fault(kind, walk.place(call.node), cause.form, subject, cause.place, passes=loop.count, sizes=cause.sizes)
    if cause.form != "ragged":
        during.faults.append(fault.doubted(loop.is_short))
    elif not any(each.checks_size for each in cause.loops):
        during.faults.append(fault.doubted(cause.sizes is None))
