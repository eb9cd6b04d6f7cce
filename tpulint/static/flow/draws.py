"""The item that a loop gets from a range, a list, a zip or an object."""

import ast

from tpulint.static.flow.arithmetic import changing
from tpulint.static.flow.loops import Cause, Loop
from tpulint.static.flow.names import call_member, class_member
from tpulint.static.flow.sizes import Size, are_buckets
from tpulint.static.flow.values import Data, Instance, Value, as_data, derived, element_of, sequence
from tpulint.static.flow.walk import Call, Walk

_FEWEST_VALUES = 3
"""Two values are more likely two modes, such as training and evaluation."""


def iterator_of(walk: Walk, node: ast.expr | ast.stmt, source: Value) -> Value:
    if isinstance(source, Instance) and class_member(walk, source.of, "__iter__"):
        return call_member(walk, source, "__iter__", Call(node))
    return source


def describe(loop: Loop, source: Value) -> Loop:
    """Fills in what the iterable says of the loop."""
    data = as_data(source)
    if data.series and data.series.how == "range":
        _, stop, step = map(as_data, data.series.of)
        if (values := _values(data)) is not None:
            loop.count = len(values) or None
        whole = (stop.known and stop.role != "trimmed") or (stop.size is not None and stop.size.is_length)
        loop.covers_all = stop.role == "batch_count" or (whole and step.integer != 1)
        loop.stop = stop.integer
    elif data.series:
        for each in data.series.of:
            describe(loop, each)
    elif data.items:
        loop.count, loop.sweep = len(data.items), True
    elif data.fields or data.role == "sweep":
        loop.sweep = True
    elif data.length and data.length.constant:
        loop.count = data.length.constant
    return loop


def _values(data: Data) -> range | None:
    assert data.series
    start, stop, step = (as_data(each).integer for each in data.series.of)
    return range(start, stop, step) if start is not None and stop is not None and step else None


def draw(walk: Walk, node: ast.expr | ast.stmt, source: Value, loop: Loop) -> Value:
    if isinstance(source, Instance):
        if class_member(walk, source.of, "__next__"):
            return call_member(walk, source, "__next__", Call(node))
        return call_member(walk, source, "__getitem__", Call(node, (Data("number", loops=frozenset([loop])),)))
    data, loops = as_data(source), frozenset(() if walk.trace else [loop])
    cause = None if walk.trace else Cause("counter", walk.place(node), loops)
    counter = Data("number", size=Size.of(loop.counter), loops=loops, changes=cause) if cause else Data("number")
    if data.series and data.series.how == "range":
        start, _, step = map(as_data, data.series.of)
        if not (cause and start.size and step.size):
            return counter
        values = _values(data)
        cause = cause._replace(bucketed=values is not None and (len(values) < _FEWEST_VALUES or are_buckets(values)))
        return counter._replace(size=start.size + step.size * Size.of(loop.counter), changes=cause)
    if data.series:
        drawn = [draw(walk, node, each, loop) for each in data.series.of]
        return sequence([counter, *drawn] if data.series.how == "enumerate" else drawn)
    if data.fields is not None and data.kind != "list":
        return Data("text")
    if cause and data.role == "integers":
        return changing(cause._replace(form="random"))
    item = element_of(data, loops)
    if cause and data.items and as_data(item).kind == "number":
        numbers = {as_data(each).constant for each in data.items}
        if len(numbers) >= _FEWEST_VALUES and not are_buckets(numbers):
            return changing(cause)
    return item if data.kind != "shape" else derived([], "number")
