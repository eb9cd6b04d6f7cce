"""Subscripts: masks, slices whose width changes, and short last batches."""

import ast

from tpulint.static.flow.arithmetic import changing, shaped_by, size_of
from tpulint.static.flow.hazards import needs_concrete, runs_eagerly, selects_by_content
from tpulint.static.flow.loops import Cause
from tpulint.static.flow.names import call_member, replace_in_place
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.values import UNKNOWN, Data, Instance, Traced, Value, as_data, constant, element_of, sequence
from tpulint.static.flow.walk import Call, Walk, spelled

_START = constant(0)


def subscript(walk: Walk, node: ast.Subscript) -> Value:
    container = walk.evaluate(node.value)
    if isinstance(container, Instance):
        return call_member(walk, container, "__getitem__", Call(node, (walk.evaluate(node.slice),)))
    base = as_data(container)
    indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    result = Data(
        base.kind,
        length=base.length,
        element=base.element,
        loops=base.loops,
        varies=base.varies,
        step=base.step,
        traced=base.traced,
        role="mask" if base.role == "mask" else "",
        prepared=base.prepared,
    )
    for axis, index in enumerate(indices):
        if isinstance(index, ast.Slice):
            if index.lower or index.upper:
                bounds = (_bound(walk, index.lower) or _START, _bound(walk, index.upper))
                result = _sliced(walk, node, bounds, axis, base, result, strided=bool(index.step))
            continue
        value = as_data(walk.evaluate(index))
        if value.series and value.series.how == "slice":
            lower, upper = map(as_data, value.series.of)
            result = _sliced(walk, node, (lower, upper), axis, base, result, strided=False)
            continue
        if len(indices) == 1 and (item := _item(walk, node, base, value)) is not None:
            return item
        result = _indexed(walk, node, value, axis, base, result)
    if base.role == "indexer":
        return base._replace(role="")
    if base.on_device:
        runs_eagerly(walk, node, None if result.varies is base.varies else result.varies)
    return result


def store(walk: Walk, node: ast.Subscript, value: Value) -> None:
    base, index = as_data(walk.evaluate(node.value)), as_data(walk.evaluate(node.slice))
    if base.kind == "numpy":
        walk.read(node, "a store into a NumPy array", [value])
    elif base.kind == "list":
        replace_in_place(walk, node.value, base._replace(items=None, element=value))
    elif base.fields is not None and index.known:
        replace_in_place(walk, node.value, base._replace(fields={**base.fields, str(index.constant): value}))
    elif base.fields is not None:
        # What a table holds under unknown keys is most likely a cache, so it is not fresh when taken out.
        replace_in_place(walk, node.value, base._replace(fields={}, element=value if type(value) is Data else None))


def length_of(walk: Walk, node: ast.expr | ast.stmt, of: ast.AST, data: Data, axis: int | None = 0) -> Data:
    """The size of one axis."""
    if data.varies and (axis == (data.varies.axis or 0) or (data.varies.axis is None and data.varies.form != "ragged")):
        if data.varies.axis is not None or data.kind == "list":
            return changing(data.varies)._replace(size=Size.of(f"~len({spelled(of)})"), role="length")
        return Data("number", loops=data.loops | data.varies.loops, role="length")
    if axis != 0:
        return Data("number", loops=data.loops, role="length")
    size = data.length or Size.of(f"len({spelled(of)})")
    if size.constant is not None:
        return constant(size.constant)._replace(size=size)
    return Data("number", size=size, loops=data.loops, role="length")


def _item(walk: Walk, node: ast.Subscript, base: Data, index: Data) -> Value | None:
    """What a container holds at one index. None for an array."""
    if base.kind == "shape":
        return length_of(walk, node, getattr(node.value, "value", node.value), base, index.integer)
    if base.items and index.integer is not None and -len(base.items) <= index.integer < len(base.items):
        return base.items[index.integer]
    if base.fields is not None and index.known:
        return base.fields.get(str(index.constant), UNKNOWN if base.element is None else base.element)
    if base.kind == "list" and index.role != "mask":
        return element_of(base, index.loops)
    if base.role == "integers" and index.changes and index.kind == "number":
        return changing(Cause("random", walk.place(node), index.changes.loops))
    if index.kind == "text":
        return base._replace(known=False, constant=None, length=None, birth=None, series=None)
    return None


def _indexed(walk: Walk, node: ast.Subscript, index: Data, axis: int, base: Data, result: Data) -> Data:
    result = result._replace(loops=result.loops | index.loops, traced=max(result.traced, index.traced))
    if index.role == "mask" and base.kind != "list":
        # A comparison of things that may be static can also pick from a tuple or a dict.
        if walk.trace and index.kind != "device" and not (base.traced and index.traced is Traced.SURELY):
            return result
        varies = selects_by_content(walk, node, "mask", index, base.on_device)
        return result._replace(varies=varies, length=None, role="")
    if index.varies:
        return result._replace(varies=index.varies._replace(axis=axis), length=None)
    if index.known and index.constant in (None, ...):
        return result._replace(length=None, varies=result.varies and result.varies._replace(axis=None))
    # The axis that varied may be the one that is taken away.
    kept = base.varies if base.varies and base.varies.axis not in (None, axis) else None
    length = result.length if axis else index.length
    if kept and axis < (kept.axis or 0):
        kept = kept._replace(axis=None)
    return result._replace(varies=kept, length=length)


def _bound(walk: Walk, node: ast.expr | None) -> Data | None:
    if node is None:
        return None
    data = as_data(walk.evaluate(node))
    size = size_of(data, node)
    return data._replace(size=size, role="trimmed" if isinstance(node, ast.UnaryOp) else "")


def _sliced(
    walk: Walk,
    node: ast.Subscript,
    bounds: tuple[Data, Data | None],
    axis: int,
    base: Data,
    result: Data,
    strided: bool,
) -> Data:
    lower, upper = bounds
    for bound in (lower, upper or UNKNOWN):
        needs_concrete(walk, node, "slice", bound if bound.on_device else UNKNOWN)
    if base.items is not None and lower.known and (upper is None or upper.integer is not None) and not strided:
        return sequence(base.items[lower.integer : upper and upper.integer])
    result = result._replace(loops=result.loops | lower.loops | (upper or UNKNOWN).loops)
    if base.kind == "list":
        result = result._replace(element=element_of(base))
    start = size_of(lower, node)
    cause = (upper and upper.changes) or lower.changes
    if upper is None:
        trims_end = (lower.integer or 0) >= 0 and lower.role != "trimmed"
        varies = cause._replace(axis=axis) if cause else result.varies if trims_end else None
        return result._replace(varies=varies, length=result.length if axis else None)
    width = size_of(upper, node) - start
    if cause and width.changes and (upper.changes or not upper.loops) and (lower.changes or not lower.loops):
        varies = shaped_by(Data(size=width, changes=cause), axis)
        return result._replace(varies=varies, length=result.length if axis else None)
    if axis:
        other_axis = result.varies and result.varies.axis not in (None, axis)
        return result._replace(varies=result.varies if other_axis or (upper.integer or 0) < 0 else None)
    if (upper.integer or 0) < 0:
        return result._replace(length=None)
    varies = _short_last(walk, node, base, start, width) if cause and not strided else None
    return result._replace(varies=varies, length=None if varies else width)


def _short_last(walk: Walk, node: ast.Subscript, base: Data, start: Size, width: Size) -> Cause | None:
    for during in reversed(walk.passes):
        loop = during.loop
        if start.at(loop.counter, 1) - start.at(loop.counter, 0) != width:
            continue
        cause = Cause("ragged", walk.place(node), frozenset([loop]), 0)
        rows, batch = base.length.constant if base.length else None, width.constant
        if batch == 1:
            return None
        if loop.covers_all and (base.length is None or base.length.is_length):
            rows = loop.stop
        if rows is None or not batch or batch < 0:
            return cause if loop.covers_all else None
        last = start.at(loop.counter, loop.count - 1).constant if loop.count else None
        reaches_end = loop.covers_all if last is None else last + batch > rows
        return cause._replace(sizes=(rows, batch)) if reaches_end and rows > batch and rows % batch else None
    return None
