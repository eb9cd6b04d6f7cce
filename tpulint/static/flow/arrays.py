"""The functions of NumPy and of jax that make, join and measure arrays."""

from collections.abc import Sequence

from tpulint.source.resolver import Library
from tpulint.static.flow.arithmetic import changing, concatenated, elementwise, padded_by, shaped_by
from tpulint.static.flow.hazards import needs_concrete, runs_eagerly, selects_by_content
from tpulint.static.flow.loaders import preparation
from tpulint.static.flow.loops import Cause
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.values import (
    UNKNOWN,
    Data,
    Kind,
    Role,
    Traced,
    Value,
    as_data,
    derived,
    parts,
    within,
)
from tpulint.static.flow.walk import Call, Walk


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_METADATA = _words(
    "shape ndim size dtype issubdtype isdtype result_type promote_types can_cast finfo iinfo isscalar iscomplexobj"
    " isrealobj broadcast_shapes iterable axis_size psum vectorize seed default_rng RandomState Generator load"
)
REDUCTIONS = _words("sum mean max min amax amin prod std var any all argmax argmin count_nonzero median norm nanmean")
_MASKS = _words(
    "isnan isinf isfinite isin isclose logical_and logical_or logical_not logical_xor greater greater_equal less"
    " less_equal equal not_equal bernoulli"
)
BOOLEANS = tuple(map(Library, ("bool", "jax.numpy.bool", "jax.numpy.bool_", "numpy.bool", "numpy.bool_")))
_SAME_SHAPE = _MASKS | _words(
    "abs exp log log1p sqrt square tanh sin cos sign negative maximum minimum clip where add subtract multiply divide"
    " power round floor ceil cumsum sort argsort flip roll relu gelu silu sigmoid softmax log_softmax stop_gradient"
    " zeros_like ones_like full_like astype copy nan_to_num one_hot permutation float32 int32 bfloat16"
)
_CONVERSIONS = _words("array asarray ascontiguousarray device_put")
_STACKS = _words("stack vstack")
_JOINS = _words("concatenate concat append hstack vstack column_stack")
# NumPy hands these to the array's own method, so nothing leaves the device.
_DELEGATED = _words("sum mean max min prod std var any all argmax argmin reshape squeeze transpose clip round cumsum")
_SHAPE_FIRST = _words("zeros ones empty full eye identity")
# By function: the construct, and the keyword that fixes the size.
_BY_CONTENT = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere"), ("nonzero", "size")),
    **dict.fromkeys(("unique", "unique_values", "unique_counts", "setdiff1d", "union1d"), ("unique", "size")),
    **dict.fromkeys(("compress", "extract"), ("mask", "size")),
    "bincount": ("bincount", "length"),
}
_NUMPY_SIZE_AT = {
    "random": 0,
    "standard_normal": 0,
    "normal": 2,
    "uniform": 2,
    "integers": 2,
    "randint": 2,
    "choice": 1,
}
_PADDED = Size.of("padded")
"""A length that may have been rounded up to whole batches."""
RANDOM_DRAWS = frozenset({*_NUMPY_SIZE_AT, "rand", "randn", "permutation"})


def call_array_function(walk: Walk, name: str, call: Call, kind: Kind) -> Value:
    """`name` has no module, and `kind` says where the result lives."""
    if name in _METADATA:
        return UNKNOWN
    first = call.data(0)
    if kind == "numpy":
        if name in _DELEGATED and first.on_device:
            kind = "device"
        elif any(data.step for data in within(call.args)):
            walk.read(call.node, f"np.{name}()", call.args)
            walk.on_host()
        elif name in _CONVERSIONS and first.kind == "device":
            needs_concrete(walk, call.node, "value", first)
        if first.kind == "number" and name in _SAME_SHAPE:
            return rounded(first) if name in ("ceil", "floor", "round") else derived(call.values, "number")
    result = _result(walk, name, call, kind)
    if name in _MASKS or call.get(None, "dtype") in BOOLEANS:
        result = result._replace(role="mask")
    if kind == "numpy":
        return result._replace(traced=Traced.NO)
    return result._replace(traced=Traced.SURELY) if result.traced else result


def rounded(number: Data) -> Data:
    """Rounding is how a size is put into a bucket, or how batches are counted."""
    return Data("number", loops=number.loops, role="batch_count" if number.role == "length" else "")


def _result(walk: Walk, name: str, call: Call, kind: Kind) -> Data:
    first, operands = call.data(0), list(within(call.values, 1))
    if name in _CONVERSIONS or (name in _STACKS and first.items is None):
        return _converted(walk, call, kind, transfer=name in _CONVERSIONS)
    if name == "where" and len(call.args) == 1 and not call.keywords.keys() & {"x", "y"} and not call.unpacked:
        name = "nonzero"
    if name in _JOINS:
        return _joined(walk, name, call, kind)
    if name in _SHAPE_FIRST:
        return made(walk, call, dimensions(call.get(0, "shape")), kind)
    if name == "arange":
        return _arange(walk, call, kind)
    result = elementwise(walk, call.node, operands, kind)
    if name in _SAME_SHAPE:
        return result
    result = result._replace(length=None, varies=None)
    if name in _BY_CONTENT:
        form, keyword = _BY_CONTENT[name]
        if keyword in call.keywords or call.unpacked or (name == "bincount" and (not walk.trace or call.args[3:])):
            return result
        return result._replace(varies=selects_by_content(walk, call.node, form, first, kind == "device"))
    if name == "pad":
        causes = (padded_by(width, None) for width in within([call.get(1, "pad_width") or UNKNOWN]))
        return result._replace(varies=next(filter(None, causes), None), length=_PADDED)
    if name in REDUCTIONS:
        return reduced(walk, name, call, first, result, call.get(1, "axis"))
    if name == "expand_dims":
        return result._replace(varies=first.varies and first.varies._replace(axis=None))
    if kind == "device":
        _check_sizes(walk, name, call)
    return result


def _check_sizes(walk: Walk, name: str, call: Call) -> None:
    if name == "repeat" and "total_repeat_length" not in call.keywords:
        needs_concrete(walk, call.node, "repeat", _array(call.data(1, "repeats")))
    elif name.startswith("segment_") and not call.unpacked:
        count = call.get(2, "num_segments")
        needs_concrete(walk, call.node, "segment", _array(call.data(1) if count is None else as_data(count)))
    elif name in ("reshape", "broadcast_to", "top_k", "tile", "dynamic_slice", "dynamic_slice_in_dim", "linspace"):
        sizes = call.get(2 if name.startswith(("dynamic", "linspace")) else 1, "shape", "k", "num")
        for size in dimensions(sizes):
            needs_concrete(walk, call.node, "shape", _array(size))


def _array(data: Data) -> Data:
    return data if data.on_device else UNKNOWN


def reduced(walk: Walk, name: str, call: Call, array: Data, result: Data, axis: Value | None) -> Data:
    """The largest of some lengths, or the count of a mask, is a number that follows the data."""
    loops = frozenset(loop for data in within([array], 1) for loop in data.loops) & walk.loops
    counts = name in ("max", "amax", "count_nonzero") or (name == "sum" and array.role == "mask")
    if name in ("any", "all") and axis is not None:
        return result._replace(role="mask")
    if not counts or axis is not None or not loops or walk.trace:
        return result
    number = changing(Cause("longest" if "max" in name else "data", walk.place(call.node), loops))
    return result._replace(changes=number.changes, size=number.size)


def dimensions(shape: Value | None) -> list[Data]:
    data = as_data(shape)
    if data.kind == "shape":
        return [Data("number", size=data.length, changes=data.varies)]
    return [data] if data.items is None else [as_data(each) for each in data.items]


def made(walk: Walk, call: Call, shape: Sequence[Data], kind: Kind) -> Data:
    """A new array of a given shape."""
    for size in shape:
        needs_concrete(walk, call.node, "shape", size if size.kind == "device" else UNKNOWN)
    varies = next(filter(None, (shaped_by(size, axis) for axis, size in enumerate(shape))), None)
    if kind == "device":
        runs_eagerly(walk, call.node, varies)
    rows = shape[0] if shape else UNKNOWN
    length = Size.of(rows.integer) if rows.integer is not None else None if rows.changes else rows.size
    return derived(call.values, kind)._replace(varies=varies, length=length)


def _arange(walk: Walk, call: Call, kind: Kind) -> Data:
    if len(call.args) == 1:
        return made(walk, call, [_count(call.data(0))], kind)
    start, stop = call.data(0), call.data(1)
    return made(walk, call, [_count(stop) if start.known and len(call.args) == 2 else UNKNOWN], kind)._replace(
        length=None
    )


def _count(data: Data) -> Data:
    return data._replace(kind="device") if data.kind == "tree" else data


def random_numbers(walk: Walk, name: str, call: Call) -> Data:
    """A draw from NumPy's or Python's generator."""
    if name == "permutation":
        first = call.data(0)
        return made(walk, call, [first], "numpy") if first.kind in ("", "number") else first._replace(loops=walk.loops)
    size = call.get(_NUMPY_SIZE_AT.get(name), "size")
    shape = [as_data(each) for each in call.args] if name in ("rand", "randn") else dimensions(size) if size else []
    low, high = (call.data(0).integer, call.data(1).integer) if len(call.args) > 1 else (0, call.data(0).integer)
    few = name in ("integers", "randint") and low is not None and high is not None and high - low <= 2
    if shape:
        role: Role = "integers" if name in ("integers", "randint") and len(shape) == 1 and not few else ""
        return made(walk, call, shape, "numpy")._replace(loops=walk.loops, role=role)
    if name == "choice" or few or not walk.passes or walk.trace:
        return Data("" if name == "choice" else "number", loops=walk.loops)
    return changing(Cause("random", walk.place(call.node), walk.loops))


def _converted(walk: Walk, call: Call, kind: Kind, *, transfer: bool) -> Data:
    source = call.data(0)
    contents = list(within([source], 2))
    varies = source.varies
    if not varies and source.kind == "list":
        # Rows that are put into one array have one length, which can only change between the open passes.
        rows = (row.varies for row in contents[1:] if row.varies and row.varies.loops & walk.loops)
        varies = next((cause._replace(axis=None) for cause in rows), None)
    prepared = preparation(walk, call.node, [source], transfer=transfer) if kind == "device" else None
    if kind == "device":
        runs_eagerly(walk, call.node, None if transfer else varies)
        if source.fields is not None:
            return source
    return Data(
        kind,
        length=Size.of(len(source.items)) if source.items else source.length,
        loops=derived([source]).loops,
        varies=varies,
        joins=source.joins,
        step=next((each.step for each in contents if each.step), None) if kind == "device" else None,
        traced=max(each.traced for each in contents),
        role="mask" if source.role == "mask" and call.get(1, "dtype") is None else "",
        prepared=prepared,
    )


def _joined(walk: Walk, name: str, call: Call, kind: Kind) -> Data:
    whole = call.data(0)
    pieces = [as_data(each) for each in (call.args[:2] if name == "append" else parts(whole))]
    # Another piece may be padding, so only growth counts, and not what varies in the pieces.
    result = elementwise(
        walk, call.node, [whole._replace(varies=None), *(p._replace(varies=None) for p in pieces)], kind
    )
    if name != "append" and whole.items is None:
        return result._replace(length=None)
    result = concatenated(walk, call.node, result._replace(length=_PADDED), pieces, "grown")
    if result.varies:
        axis = call.data(2 if name == "append" else 1, "axis").integer
        result = result._replace(varies=result.varies._replace(axis=axis if name != "vstack" else 0))
    if kind == "device":
        runs_eagerly(walk, call.node, result.varies)
    return result
