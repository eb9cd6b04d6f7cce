"""Methods of arrays, containers and objects of unknown class."""

import ast

from tpulint.static.flow.arithmetic import concatenated, elementwise
from tpulint.static.flow.arrays import BOOLEANS, RANDOM_DRAWS, REDUCTIONS, dimensions, random_numbers, reduced
from tpulint.static.flow.builtin_calls import as_number
from tpulint.static.flow.datasets import dataset_method
from tpulint.static.flow.hazards import needs_concrete, selects_by_content
from tpulint.static.flow.names import replace_in_place
from tpulint.static.flow.values import UNKNOWN, Data, Value, as_data, derived, element_of, join_all, parts, sequence
from tpulint.static.flow.walk import Call, Walk, spelled

LOGGERS = frozenset({"info", "warning", "add_scalar", "scalar", "set_postfix", "set_description"})
_UPDATES = ("set", "add", "multiply", "mul", "min", "max")
_SAME_SHAPE = ("astype", "copy", "clip", "round", "cumsum", "numpy", "cpu", "detach")
_RESHAPES = ("reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes")


def call_method(walk: Walk, owner: Data, method: ast.Attribute, call: Call) -> Value:
    name = method.attr
    if owner.role == "generator" and name in RANDOM_DRAWS:
        return random_numbers(walk, name, call)
    if name in LOGGERS or (name == "format" and owner.kind == "text"):
        walk.read(call.node, "formatting" if name == "format" else f"{name}()", call.values)
        return Data("text")
    if (found := dataset_method(walk, owner, name, call)) is not None:
        return found
    if owner.kind == "list":
        return _of_list(walk, owner, method, call)
    if owner.fields is not None or name in ("items", "values", "keys"):
        return _of_mapping(walk, owner, method, call)
    if owner.kind == "text":
        return UNKNOWN
    return _of_array(walk, owner, method, call)


def _of_list(walk: Walk, owner: Data, method: ast.Attribute, call: Call) -> Value:
    name = method.attr
    if name == "copy":
        return owner
    changed = Data("list", element=join_all(parts(owner)), loops=owner.loops)
    if name in ("append", "extend") and call.args:
        added = call.args[0] if name == "append" else element_of(call.args[0])
        changed = changed._replace(element=join_all([*parts(owner)[:1], added]))
        if not walk.trace:
            changed = concatenated(walk, call.node, changed, [owner], "appended")
    elif name not in ("pop", "popleft", "clear", "insert", "remove"):
        return derived([owner, *call.values])
    replace_in_place(walk, method.value, changed)
    # What is taken off a queue is old, so reading it does not make the host wait.
    return derived([owner])


def _of_mapping(walk: Walk, owner: Data, method: ast.Attribute, call: Call) -> Value:
    name = method.attr
    if name in ("items", "values"):
        values = parts(owner)
        if values and owner.element is None:
            return sequence(sequence([Data("text"), each]) if name == "items" else each for each in values)
        value = element_of(owner)
        return Data("list", element=sequence([Data("text"), value]) if name == "items" else value, role=owner.role)
    if owner.fields is None or name == "keys":
        return UNKNOWN
    if name in ("get", "pop") and call.data(0).known:
        return owner.fields.get(str(call.data(0).constant), UNKNOWN)
    if name in ("replace", "_replace", "copy"):
        return owner._replace(fields={**owner.fields, **call.keywords}, items=None)
    if name == "apply_gradients":
        return owner
    if name == "update":
        more = call.data(0).fields if call.args else {}
        fields = {} if more is None else {**owner.fields, **more, **call.keywords}
        replace_in_place(walk, method.value, owner._replace(fields=fields, element=UNKNOWN if more is None else None))
    return derived([owner, *call.values])


def _of_array(walk: Walk, owner: Data, method: ast.Attribute, call: Call) -> Value:
    name, node = method.attr, call.node
    if name == "item":
        return as_number(walk, call, owner, ".item()")
    if name in ("tolist", "block_until_ready"):
        walk.read(node, ".tolist()" if name == "tolist" else "block_until_ready()", [owner])
        if name == "block_until_ready":
            return owner._replace(step=None)
        needs_concrete(walk, node, "value", owner if owner.on_device else UNKNOWN)
        return Data("list", loops=owner.loops, varies=owner.varies, length=owner.length, role=owner.role)
    is_update = name in _UPDATES and isinstance(getattr(method.value, "value", None), ast.Attribute)
    is_update = is_update and isinstance(method.value, ast.Subscript) and spelled(method.value.value).endswith(".at")
    if not (is_update or name in REDUCTIONS or name in _SAME_SHAPE or name in _RESHAPES or name == "nonzero"):
        return derived([owner, *call.values])
    result = elementwise(walk, node, [owner])
    if is_update:
        return result._replace(traced=max(result.traced, call.data(0).traced), loops=result.loops | call.data(0).loops)
    if name in _SAME_SHAPE:
        is_mask = call.get(0) in BOOLEANS if name == "astype" else owner.role == "mask"
        return result._replace(role="mask" if is_mask else "", joins=owner.joins)
    result = result._replace(length=None, varies=None)
    if name in REDUCTIONS:
        return reduced(walk, name, call, owner, result, call.get(0, "axis"))
    if name == "nonzero":
        sized = "size" in call.keywords
        return result if sized else result._replace(varies=selects_by_content(walk, node, name, owner, owner.on_device))
    for size in (size for each in call.args if name == "reshape" for size in dimensions(each)):
        needs_concrete(walk, node, "shape", size if as_data(size).kind == "device" else UNKNOWN)
    varies = owner.varies and owner.varies._replace(axis=None)
    return result._replace(varies=varies, role="mask" if owner.role == "mask" else "")
