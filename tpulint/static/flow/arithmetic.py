"""Operators, on Python numbers and on arrays."""

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tpulint.static.flow.hazards import needs_concrete, runs_eagerly
from tpulint.static.flow.loaders import preparation
from tpulint.static.flow.loops import Cause, Pass, StepCall
from tpulint.static.flow.sizes import CHANGING, MOST_BUCKETS, Size
from tpulint.static.flow.values import Data, Kind, Traced, as_data, constant, derived, join_all, parts, sequence
from tpulint.static.flow.walk import Walk, spelled

_FOLDS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARRAY_KINDS = ("device", "tree", "numpy")
# An `if` on a result of unknown structure may only ask whether a dict is empty, unless its name says otherwise.
_FLAG_WORDS = ("done", "finish", "converge", "stop", "nan", "finite", "accept", "diverge", "overflow", "is_")


def size_of(data: Data, node: ast.AST) -> Size:
    """Its value as an integer. What is unknown is named as it is written, so that it cancels against itself."""
    if data.integer is not None:
        return Size.of(data.integer)
    if data.size:
        return data.size
    # The bracket keeps `len(x) // n * n` from passing for a length.
    return Size.of(f"{CHANGING * bool(data.changes)}({spelled(node)})")


def changing(cause: Cause, kind: Kind = "number") -> Data:
    return Data(kind, size=Size.of(f"{CHANGING}{id(cause.place.node)}"), loops=cause.loops, changes=cause)


def shaped_by(number: Data, axis: int | None) -> Cause | None:
    """How an axis of this size varies."""
    cause = number.changes
    if not cause:
        return None
    few = all(loop.count is not None and loop.count <= MOST_BUCKETS for loop in cause.loops)
    round_sizes = few and number.size is not None and number.size.is_multiple_of(16)
    return cause._replace(axis=axis, bucketed=cause.bucketed or round_sizes)


def padded_by(number: Data, axis: int | None) -> Cause | None:
    """`n - len(x)` elements of padding make a length of `n`, so only what is added can make it vary."""
    return shaped_by(number, axis) if number.size and number.size.grows else None


def elementwise(walk: Walk, node: ast.expr | ast.stmt, operands: Sequence[Data], kind: Kind = "") -> Data:
    """An array computed from `operands`, whose shape varies if one of theirs does."""
    result = derived(operands)
    if not kind:
        kind = "device" if any(each.on_device for each in operands) else ""
        kind = kind or ("numpy" if any(each.kind == "numpy" for each in operands) else "")
    varies = next((each.varies for each in operands if each.varies), None)
    if kind == "device":
        runs_eagerly(walk, node, varies)
    return result._replace(
        kind=kind,
        varies=varies,
        length=next((each.length for each in operands if each.length), None),
        step=latest_step(walk, operands) if kind == "device" else None,
        traced=max((each.traced for each in operands), default=Traced.NO),
        prepared=preparation(walk, node, operands) if kind == "device" else None,
    )


def latest_step(walk: Walk, operands: Sequence[Data]) -> StepCall | None:
    steps = [each.step for each in operands if each.step]
    return next((step for step in steps if step.during in walk.passes), steps[0] if steps else None)


def binary(walk: Walk, node: ast.BinOp, left: Data, right: Data) -> Data:
    op = type(node.op)
    if left.kind == "text":
        if op is ast.Mod:
            walk.read(node, "formatting", [right])
        return Data("text")
    if left.kind in _ARRAY_KINDS or right.kind in _ARRAY_KINDS or left.traced or right.traced:
        result = elementwise(walk, node, [left, right])
        if op in (ast.BitAnd, ast.BitOr, ast.BitXor) and left.role == right.role == "mask":
            return result._replace(role="mask")
        if op in (ast.Add, ast.Sub) and (left.changes or right.changes) and "number" in (left.kind, right.kind):
            return result._replace(changes=left.changes or right.changes, size=_combined(node, left, right))
        return result._replace(varies=left.varies, length=left.length) if op is ast.MatMult else result
    if left.kind in ("list", "shape") or right.kind in ("list", "shape"):
        return _lists(walk, node, left, right)
    if left.varies or right.varies:
        return elementwise(walk, node, [left, right])
    return _numbers(node, left, right)


def _combined(node: ast.BinOp, left: Data, right: Data) -> Size | None:
    size: Size = _FOLDS[type(node.op)](size_of(left, node.left), size_of(right, node.right))
    return size if size.is_small else None


def _numbers(node: ast.BinOp, left: Data, right: Data) -> Data:
    op = type(node.op)
    if op is ast.Mod and right.integer == 1:
        return constant(0)
    if left.known and right.known and left.kind == right.kind == "number":
        if op in _FOLDS and (right.constant or op in (ast.Add, ast.Sub, ast.Mult)):
            folded = constant(_FOLDS[op](left.constant, right.constant))
            return folded._replace(role="trimmed") if op is ast.Sub or left.role == "trimmed" else folded
        if op is ast.Pow and left.integer is not None and right.integer is not None and 0 <= right.integer < 64:
            return constant(left.integer**right.integer)
    result = derived([left, right], "number" if left.kind == right.kind == "number" else "")
    cause = left.changes or right.changes
    if op in (ast.Add, ast.Sub, ast.Mult):
        if not (cause or left.size or right.size or "number" in (left.kind, right.kind)):
            return result
        if cause and any(each.loops & cause.loops and not (each.changes or each.role) for each in (left, right)):
            # What else differs by pass may be the padding that evens it out.
            return result
        size = _combined(node, left, right)
        return result._replace(size=size, changes=cause if size is None or size.changes else None)
    if op is ast.Mod and cause and cause.form == "ragged":
        for loop in cause.loops:
            loop.checks_size = True
    if op is ast.Div or (op is ast.Pow and left.integer != 2):
        whole = op is ast.Div and left.size is not None and left.size.is_length
        return result._replace(changes=cause, role="length" if whole else "")
    if op is ast.FloorDiv and left.size:
        rounded_up = left.size - size_of(right, node.right) + Size.of(1)
        if rounded_up.is_length or (Size.of(0) - left.size).is_length:
            return result._replace(role="batch_count")
    # Division, remainders and powers of two are how sizes are put into buckets.
    return result


def _lists(walk: Walk, node: ast.BinOp, left: Data, right: Data) -> Data:
    result = derived([left, right], "list")
    if isinstance(node.op, ast.Mult):
        (items, count), times = ((left, right), node.right) if left.kind == "list" else ((right, left), node.left)
        length = size_of(count, times) if len(items.items or ()) == 1 else None
        return result._replace(element=join_all(parts(items)), varies=padded_by(count, 0), length=length)
    if not isinstance(node.op, ast.Add):
        return result
    if left.items is not None and right.items is not None and not walk.passes:
        return sequence(left.items + right.items)
    if right.items:
        result = result._replace(element=join_all((*parts(left), *right.items)))
        return concatenated(walk, node, result, [left], "appended")
    # What is added may be padding, in which case only the size that it pads to matters.
    padding = right.varies or (left.varies if left.items is None and left.length else None)
    return result._replace(varies=padding if padding and padding.form in ("longest", "data") else None)


def concatenated(
    walk: Walk, node: ast.expr | ast.stmt, result: Data, pieces: Sequence[Data], form: Literal["grown", "appended"]
) -> Data:
    """It grows if one of the pieces is what this same concatenation gave on an earlier pass."""
    during, place = walk.current, walk.place(node)
    if not during:
        return result
    loops, passes = walk.loops, set(walk.passes)
    joins = frozenset((at, made) for piece in pieces for at, made in piece.joins if made.loop in loops)
    earlier = {made.loop for at, made in joins if at == place and made not in passes}
    for loop in loops:
        loop.growth.add((place, loop in earlier))
    if earlier:
        result = result._replace(varies=Cause(form, place, frozenset(earlier), 0 if form == "appended" else None))
    return result._replace(joins=joins | {(place, each) for each in walk.passes})


def compare(walk: Walk, node: ast.Compare) -> Data:
    operands = [walk.evaluate(each) for each in (node.left, *node.comparators)]
    left, right = as_data(operands[0]), as_data(operands[1])
    op = type(node.ops[0])
    if op in (ast.Is, ast.IsNot):
        is_something = left.kind not in ("", "tree") or left.step or left.joins or left.fields
        if right.known and right.constant is None and (left.known or is_something):
            return constant((left.known and left.constant is None) == (op is ast.Is))
        return derived([])
    if op in (ast.Eq, ast.NotEq, ast.Gt) and len(operands) == 2 and (during := _first_at(walk, left, right)):
        return constant(during.rehearsal == (op is ast.Eq))
    if walk.passes and not walk.trace and (_measures(left, op) or _measures(right, op)):
        for loop in left.loops | right.loops:
            loop.checks_size = True
    if op not in _FOLDS or "text" in (left.kind, right.kind):
        same_kind = op in (ast.Eq, ast.NotEq) and left.known and right.known
        return constant(_FOLDS[op](left.constant, right.constant)) if same_kind else derived([])
    if len(operands) == 2 and left.known and right.known and left.kind == right.kind == "number":
        return constant(_FOLDS[op](left.constant, right.constant))
    if {left.kind, right.kind} & {"list", "shape"} or any(type(each) is not Data for each in operands):
        return derived([])
    if any(each.known and each.constant is None for each in (left, right)):
        return derived([])
    has_array = left.kind in _ARRAY_KINDS or right.kind in _ARRAY_KINDS
    if left.kind == right.kind == "number" or ((left.changes or right.changes) and not has_array):
        return derived([left, right], "number")
    return elementwise(walk, node, [left, right])._replace(role="mask")


def _first_at(walk: Walk, counter: Data, value: Data) -> Pass | None:
    """For a test such as `i == 0`, which singles out the first pass of a loop: the open pass of that loop."""
    during = walk.pass_of(counter.changes)
    if during and counter.size and counter.size.grows and value.integer is not None:
        return during if counter.size.at(during.loop.counter, 0).constant == value.integer else None
    return None


def _measures(data: Data, op: type) -> bool:
    """Whether comparing this can tell a short batch from a full one."""
    if data.role == "length" or data.kind == "shape" or (data.size and data.size.has_length):
        return True
    if data.changes and data.changes.form == "ragged":
        return True
    return bool(data.changes) and data.kind == "number" and op not in (ast.Eq, ast.NotEq)


def truth(walk: Walk, node: ast.expr) -> bool | None:
    """Evaluates the test of a branch. None if it could go either way."""
    if isinstance(node, ast.BoolOp):
        decisive, unsure = isinstance(node.op, ast.Or), False
        for operand in node.values:
            with walk.guarded(unsure and not decisive):
                found = truth(walk, operand)
            if found is decisive:
                return decisive
            unsure |= found is None
        return None if unsure else not decisive
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        found = truth(walk, node.operand)
        return None if found is None else not found
    data = as_data(walk.evaluate(node))
    if data.kind == "device" or (data.kind == "tree" and data.step and any(w in spelled(node) for w in _FLAG_WORDS)):
        walk.read(node, "a branch", [data])
        needs_concrete(walk, node, "branch", data)
    return bool(data.constant) if data.known else None
