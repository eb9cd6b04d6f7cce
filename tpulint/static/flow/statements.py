"""Statements: assignments, branches and definitions."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tpulint.source.bindings import imports_in
from tpulint.static.flow.arithmetic import binary, size_of, truth
from tpulint.static.flow.indexing import store
from tpulint.static.flow.iteration import for_loop, while_loop
from tpulint.static.flow.loops import Update
from tpulint.static.flow.names import bind, holder_of, replace_in_place
from tpulint.static.flow.sizes import Size
from tpulint.static.flow.values import UNKNOWN, Class, Data, Function, Instance, Value, as_data, element_of, join_all
from tpulint.static.flow.walk import Exit, Walk, spelled
from tpulint.static.flow.wrappers import decorate

# Under these, code is meant to fail, or is not traced as usual.
_SPECIAL_CONTEXT = re.compile("(?i)raises|suppress|compile_time_eval|disable_jit")
_ODD_BATCH = re.compile(r"^[^%]*(len\(|\.shape| is None)[^%]*$")


def assign(walk: Walk, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            bind(walk, target.id, value)
        case ast.Tuple() | ast.List():
            _unpack(walk, target.elts, as_data(value))
        case ast.Starred():
            assign(walk, target.value, Data("list", element=value))
        case ast.Subscript():
            store(walk, target, value)
        case ast.Attribute():
            owner = walk.evaluate(target.value)
            if isinstance(owner, Instance):
                owner.attributes[target.attr] = value
            elif isinstance(owner, Data) and owner.fields is not None:
                replace_in_place(walk, target.value, owner._replace(fields={**owner.fields, target.attr: value}))


def _unpack(walk: Walk, targets: Sequence[ast.expr], data: Data) -> None:
    values: Sequence[Value]
    if data.items is not None and len(data.items) == len(targets):
        values = data.items
    elif data.kind == "shape":
        values = [Data("number", loops=data.loops, role="length")] * len(targets)
    else:
        values = [element_of(data)] * len(targets)
    for target, value in zip(targets, values):
        assign(walk, target, value)


def _assignment(walk: Walk, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is None:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    if walk.passes and isinstance(node.value, ast.BinOp) and _is_same(targets[0], node.value.left):
        _update(walk, targets[0], node.value)
        return
    value = walk.evaluate(node.value)
    for target in targets:
        assign(walk, target, value)


def _is_same(a: ast.expr, b: ast.expr) -> bool:
    return type(a) is type(b) and isinstance(a, ast.Name | ast.Attribute) and spelled(a) == spelled(b)


def _augmented(walk: Walk, node: ast.AugAssign) -> None:
    # One node for all passes, since a concatenation is known by its node.
    operation = walk.results.operations.get(node)
    if operation is None:
        operation = walk.results.operations[node] = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
    _update(walk, node.target, operation)


def _update(walk: Walk, target: ast.expr, node: ast.BinOp) -> None:
    """`target` is also the left operand, so in a loop it may be a counter."""
    old, operand = as_data(walk.evaluate(node.left)), as_data(walk.evaluate(node.right))
    assign(walk, target, binary(walk, node, old, operand))
    if not walk.passes or walk.trace or {old.kind, operand.kind} - {"", "number"} or not (old.kind or operand.kind):
        return
    stride = None
    if isinstance(node.op, ast.Add | ast.Sub) and not operand.loops:
        stride = size_of(operand, node.right) * Size.of(1 if isinstance(node.op, ast.Add) else -1)
    elif not (
        isinstance(node.op, ast.Mult | ast.Div) and isinstance(operand.constant, float) and operand.constant != 1
    ):
        stride = Size.of(0)
    if held := holder_of(walk, target):
        for during in walk.passes:
            # What is updated only now and then is no counter, yet no constant either.
            steady = stride if walk.always(during) else Size.of(0)
            during.updates.append(Update(*held, walk.place(node), steady, size_of(old, target)))


def _if(walk: Walk, node: ast.If) -> Exit:
    outcome = truth(walk, node.test)
    if outcome is None:
        if _passes_over_odd_batch(walk, node):
            return ""
        return either(walk, [node.body, node.orelse])
    body = node.body if outcome else node.orelse
    # In a rehearsal counters still have their first values, so a periodic test looks settled.
    if walk.passes and walk.passes[-1].rehearsal and isinstance(node.test, ast.Compare):
        with walk.guarded():
            return walk.execute(body)
    return walk.execute(body)


def _passes_over_odd_batch(walk: Walk, node: ast.If) -> bool:
    """`if len(batch) < n: continue`, after which the loop is as steady as before."""
    if node.orelse or not isinstance(node.body[0], ast.Continue) or not walk.passes or walk.passes[-1].has_step:
        return False
    return isinstance(node.test, ast.Compare) and bool(_ODD_BATCH.search(ast.unparse(node.test)))


def either(walk: Walk, bodies: Sequence[Sequence[ast.stmt]]) -> Exit:
    """Walks each of the alternatives, and keeps what holds after any of them."""
    holders = [
        walk.scope.names,
        *(each.attributes for each in [walk.scope.names.get("self")] if type(each) is Instance),
    ]
    marks, skips = [holder.mark() for holder in holders], walk.skips
    outcomes: list[list[dict[str, Value]]] = []
    leaves: Exit = ""
    for body in bodies:
        with walk.guarded():
            leaves = walk.execute(body)
        assigned = [holder.undo(mark) for holder, mark in zip(holders, marks)]
        if not leaves:
            outcomes.append(assigned)
    for holder, states in zip(holders, zip(*outcomes)):
        for name in dict.fromkeys(name for state in states for name in state):
            values = (state.get(name, holder.get(name)) for state in states)
            holder[name] = join_all(value for value in values if value is not None)
    walk.guards += walk.skips != skips
    return "" if outcomes else leaves


def _try(walk: Walk, node: ast.Try) -> Exit:
    # Traced code that catches errors may be probing for a tracer.
    with walk.guarded(bool(walk.trace and node.handlers)):
        leaves = walk.execute([*node.body, *node.orelse])
    handlers = [handler.body for handler in node.handlers]
    if leaves and handlers:
        with walk.guarded():
            leaves = either(walk, handlers)
        walk.guards += 1
    elif handlers and not all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body):
        # Errors are rare, so what follows still runs on nearly every pass.
        before = walk.guards, walk.skips
        either(walk, [[], *handlers])
        walk.guards, walk.skips = before
    return walk.execute(node.finalbody) or leaves


def _with(walk: Walk, node: ast.With) -> Exit:
    special = False
    for item in node.items:
        value = walk.evaluate(item.context_expr)
        special |= bool(_SPECIAL_CONTEXT.search(spelled(getattr(item.context_expr, "func", item.context_expr))))
        if item.optional_vars:
            assign(walk, item.optional_vars, value if as_data(value).series else UNKNOWN)
    if not special:
        return walk.execute(node.body)
    found = len(walk.results.faults)
    with walk.guarded():
        walk.execute(node.body)
    del walk.results.faults[found:]
    return ""


def _match(walk: Walk, node: ast.Match) -> Exit:
    walk.evaluate(node.subject)
    return either(walk, [[], *(case.body for case in node.cases)])


def _function(walk: Walk, node: ast.FunctionDef) -> None:
    function = Function(node, walk.scope, walk.birth("closure", node))
    if walk.stack[-1].function and not walk.trace:
        walk.results.nested[node] = function
    value: Value = function
    for decorator in reversed(node.decorator_list):
        value = decorate(walk, decorator, value)
    bind(walk, node.name, value)


def _return(walk: Walk, node: ast.Return) -> Exit:
    activation = walk.stack[-1]
    activation.returns.append(walk.evaluate(node.value) if node.value else UNKNOWN)
    # From inside a loop it acts as a `break`, after which every pass still runs in full.
    walk.skips += activation.passes == len(walk.passes)
    return "return"


def _continue(walk: Walk, node: ast.Continue) -> Exit:
    walk.skips += 1
    return "continue"


def _import(walk: Walk, node: ast.Import | ast.ImportFrom) -> None:
    for each in imports_in([node], walk.scope.module.path):
        bind(walk, each.name, each)


def _outer_names(walk: Walk, node: ast.Global | ast.Nonlocal) -> None:
    walk.scope.outer_names |= frozenset(node.names)


def _expression(walk: Walk, node: ast.Expr) -> None:
    walk.evaluate(node.value)


def _assert(walk: Walk, node: ast.Assert) -> None:
    truth(walk, node.test)


HANDLERS: Mapping[type, Callable[[Walk, Any], Exit | None]] = {
    ast.Assign: _assignment,
    ast.AnnAssign: _assignment,
    ast.AugAssign: _augmented,
    ast.Expr: _expression,
    ast.If: _if,
    ast.For: for_loop,
    ast.While: while_loop,
    ast.Try: _try,
    ast.With: _with,
    ast.Match: _match,
    ast.Assert: _assert,
    ast.FunctionDef: _function,
    ast.ClassDef: lambda walk, node: bind(walk, node.name, Class(node, walk.scope)),
    ast.Return: _return,
    ast.Continue: _continue,
    ast.Break: lambda walk, node: "break",
    ast.Raise: lambda walk, node: "raise",
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Global: _outer_names,
    ast.Nonlocal: _outer_names,
}
