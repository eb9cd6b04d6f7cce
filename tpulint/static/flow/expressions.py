"""Expressions, other than operators and subscripts."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any

from tpulint.static.flow.arithmetic import binary, compare, elementwise, truth
from tpulint.static.flow.attributes import attribute
from tpulint.static.flow.indexing import subscript
from tpulint.static.flow.iteration import BENCHMARK, comprehension
from tpulint.static.flow.methods import call_method
from tpulint.static.flow.names import lookup
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.values import (
    UNKNOWN,
    Data,
    Function,
    Value,
    as_data,
    constant,
    derived,
    element_of,
    join,
    join_all,
    sequence,
)
from tpulint.static.flow.walk import Call, Walk, spelled

_ENVIRONMENT = re.compile(r"(?i)env|game|sim")


def _call(walk: Walk, node: ast.Call) -> Value:
    if walk.passes and isinstance(node.func, ast.Name | ast.Attribute) and BENCHMARK.search(spelled(node.func)):
        for during in walk.passes:
            during.is_timed = True
    if not isinstance(node.func, ast.Attribute):
        return walk.call(walk.evaluate(node.func), _arguments(walk, node))
    owner, name = walk.evaluate(node.func.value), node.func.attr
    if name in ("step", "send") and _ENVIRONMENT.search(spelled(node.func.value)):
        for during in walk.passes:
            during.steps_environment = True
    if isinstance(owner, Data) and name not in (owner.fields or ()):
        return call_method(walk, owner, node.func, _arguments(walk, node))
    return walk.call(attribute(walk, owner, node.func), _arguments(walk, node))


def _arguments(walk: Walk, node: ast.Call) -> Call:
    args: list[Value] = []
    keywords: dict[str, Value] = {}
    unpacked = False
    for argument in node.args:
        if not isinstance(argument, ast.Starred):
            value = walk.evaluate(argument)
            args += [] if unpacked else [value]
        elif (data := as_data(walk.evaluate(argument.value))).items is not None and not unpacked:
            args += data.items
        else:
            args += [element_of(data)] if data.varies and not unpacked else []
            unpacked = True
    for keyword in node.keywords:
        value = walk.evaluate(keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        elif isinstance(value, Data) and value.fields is not None and value.element is None:
            keywords.update(value.fields)
        else:
            unpacked = True
    return Call(node, tuple(args), keywords, unpacked)


def _sequence(walk: Walk, node: ast.Tuple | ast.List | ast.Set) -> Value:
    items: list[Value] = []
    whole = True
    for each in node.elts:
        if not isinstance(each, ast.Starred):
            items.append(walk.evaluate(each))
        elif (data := as_data(walk.evaluate(each.value))).items is not None:
            items += data.items
        else:
            items.append(element_of(data))
            whole = False
    return sequence(items) if whole else derived(items, "list")._replace(element=join_all(items))


def _dict(walk: Walk, node: ast.Dict) -> Value:
    fields: dict[str, Value] = {}
    others = None
    for key, each in zip(node.keys, node.values):
        name, value = as_data(walk.evaluate(key)) if key else UNKNOWN, walk.evaluate(each)
        if name.known:
            fields[str(name.constant)] = value
        elif key is None and (more := as_data(value).fields):
            fields.update(more)
        else:
            others = as_data(value if key else element_of(value))
    return Data(fields=fields, element=others)


def _unary(walk: Walk, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        outcome = truth(walk, node)
        return UNKNOWN if outcome is None else constant(outcome)
    data = as_data(walk.evaluate(node.operand))
    negates = isinstance(node.op, ast.USub)
    if negates and isinstance(data.constant, int | float):
        return constant(-data.constant)
    if data.kind == "number":
        return data._replace(size=Size.of(0) - data.size if negates and data.size else None, known=False, constant=None)
    return elementwise(walk, node, [data])._replace(role="mask" if data.role == "mask" else "")


def _boolean(walk: Walk, node: ast.BoolOp) -> Value:
    possible: list[Value] = []
    for operand in node.values:
        with walk.guarded(bool(possible)):
            value = walk.evaluate(operand)
        data = as_data(value)
        if operand is node.values[-1] or not data.known:
            possible.append(value)
        elif bool(data.constant) == isinstance(node.op, ast.Or):
            return join_all([*possible, value])
    return join_all(possible)


def _conditional(walk: Walk, node: ast.IfExp) -> Value:
    outcome = truth(walk, node.test)
    if outcome is not None:
        return walk.evaluate(node.body if outcome else node.orelse)
    with walk.guarded():
        return join(walk.evaluate(node.body), walk.evaluate(node.orelse))


def _formatted(walk: Walk, node: ast.JoinedStr) -> Value:
    changes = None
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            value = walk.evaluate(part.value)
            walk.read(part.value, "formatting", [value])
            changes = changes or as_data(value).changes
    return Data("text", changes=changes)


def _named(walk: Walk, node: ast.NamedExpr) -> Value:
    value = walk.evaluate(node.value)
    walk.assign(node.target, value)
    return value


def _yield(walk: Walk, node: ast.Yield | ast.YieldFrom) -> Value:
    value = walk.evaluate(node.value) if node.value else UNKNOWN
    walk.stack[-1].yields.append(value if isinstance(node, ast.Yield) else element_of(value))
    return UNKNOWN


def _binary(walk: Walk, node: ast.BinOp) -> Value:
    return binary(walk, node, as_data(walk.evaluate(node.left)), as_data(walk.evaluate(node.right)))


HANDLERS: Mapping[type, Callable[[Walk, Any], Value]] = {
    ast.Constant: lambda walk, node: constant(node.value),
    ast.Name: lambda walk, node: lookup(walk, node.id),
    ast.Attribute: lambda walk, node: attribute(walk, walk.evaluate(node.value), node),
    ast.Lambda: lambda walk, node: Function(node, walk.scope, walk.birth("lambda", node)),
    ast.Call: _call,
    ast.Subscript: subscript,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: compare,
    ast.IfExp: _conditional,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.ListComp: comprehension,
    ast.SetComp: comprehension,
    ast.DictComp: comprehension,
    ast.GeneratorExp: comprehension,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _named,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
