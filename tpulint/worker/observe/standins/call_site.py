"""Reads the user's code around the running instruction, to learn what it means to do with a stand-in."""

import ast
import dis
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from tpulint.ir.program import Frame
from tpulint.source.syntax import last_name
from tpulint.source.text import Unreadable, read_source
from tpulint.worker.runtime.frames import frame_at, is_user_file

_EXITS = {"exit", "_exit", "quit", "fatal", "error"}


@functools.cache
def tree_of(path: str) -> ast.AST:
    try:
        return read_source(Path(path)).parse()
    except Unreadable:
        return ast.Module([], [])


@functools.cache
def _enclosing(place: Frame) -> tuple[ast.AST, ...]:
    """The nodes around an instruction, innermost first."""
    start, end = (place.line, place.column or 0), (place.end_line or place.line, place.end_column or 0)

    def holding(node: ast.AST) -> Iterator[ast.AST]:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr | ast.stmt):
                yield from holding(child)
                continue
            first = min((each.lineno, each.col_offset) for each in (child, *getattr(child, "decorator_list", ())))
            if first <= start and end <= (child.end_lineno or 0, child.end_col_offset or 0):
                yield from (*holding(child), child)

    return tuple(holding(tree_of(place.path)))


def _around(frame: FrameType) -> tuple[ast.AST, ...]:
    return _enclosing(frame_at(frame)) if is_user_file(frame.f_code.co_filename) else ()


def unpacked_into(frame: FrameType) -> int | None:
    """For `a, b = value`, and for `a, b, *rest = value`, 2."""
    opcode, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return count if dis.opname[opcode] in ("UNPACK_SEQUENCE", "UNPACK_EX") else None


def is_used_further(frame: FrameType) -> bool:
    """Whether the value is at once called, subscripted or asked for an attribute."""
    match _around(frame):
        case (node, ast.Call(inner) | ast.Attribute(inner) | ast.Subscript(inner), *_):
            return inner is node
    return False


def is_decorating(frame: FrameType) -> bool:
    around = _around(frame)
    # Python 3.11 places the call at the decorator, and some of its releases at the definition.
    return any(node in getattr(outer, "decorator_list", ()) for node, outer in itertools.pairwise(around)) or (
        bool(around) and isinstance(around[0], ast.FunctionDef | ast.ClassDef)
    )


def calls(frame: FrameType, name: str) -> bool:
    return any(isinstance(node, ast.Call) and last_name(node.func) == name for node in _around(frame)[:1])


def is_handled(frame: FrameType, errors: frozenset[str]) -> bool:
    """Whether the code catches one of these errors here, and carries on."""
    around = _around(frame)
    for inner, node in itertools.pairwise(around):
        if isinstance(node, ast.FunctionDef):
            break
        if isinstance(node, ast.Try) and inner in node.body:
            for handler in node.handlers:
                if not handler.type or errors & set(map(last_name, ast.walk(handler.type))):
                    return not _ends_script(handler.body)
    return False


def answer_that_goes_on(frame: FrameType) -> bool | None:
    """For a truth value that is being tested, the one with which the script neither raises nor exits, if only one."""
    around, wanted = _around(frame), True
    # A jump has the position of its whole statement in Python 3.11.
    if around and isinstance(around[0], ast.Assert | ast.If):
        test = around[0].test
        while isinstance(test, ast.BoolOp):
            test = test.values[0]
        wanted, around = not (isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)), (test, *around)
    for inner, node in itertools.pairwise(around):
        match node:
            case ast.UnaryOp(ast.Not()):
                wanted = not wanted
            case ast.BoolOp():
                pass
            case ast.Assert():
                return wanted
            case ast.If() if inner not in (*node.body, *node.orelse):
                ends = _ends_script(node.body), _ends_script(node.orelse)
                return None if ends[0] == ends[1] else wanted != ends[0]
            case _:
                return None
    return None


def membership_that_goes_on(frame: FrameType) -> bool | None:
    goes_on = answer_that_goes_on(frame)
    is_negated = any(isinstance(op, ast.NotIn) for node in _around(frame)[:1] for op in getattr(node, "ops", ()))
    return None if goes_on is None else goes_on != is_negated


def _ends_script(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.Raise()]:
            return True
        case [ast.Expr(ast.Call(function))]:
            name = last_name(function)
            return name in _EXITS and (name != "error" or "parser" in ast.unparse(function))
    return False
