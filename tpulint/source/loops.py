"""Finds the Python loops around a line."""

import ast
import functools

from tpulint.ir.program import Frame
from tpulint.source.syntax import COMPREHENSIONS, Function, frame_of
from tpulint.source.text import SourceText


@functools.lru_cache(16)
def _all_loops(source: SourceText) -> list[ast.AST]:
    return [node for node in source.nodes if isinstance(node, (ast.For, ast.While, *COMPREHENSIONS))]


def _holds(node: ast.AST, frame: Frame) -> bool:
    if not isinstance(node, ast.expr | ast.stmt):
        return any(_holds(child, frame) for child in ast.iter_child_nodes(node))
    start, end = (frame.line, frame.column or 0), (frame.end_line or frame.line, frame.end_column or 0)
    return (node.lineno, node.col_offset) <= start and end <= (node.end_lineno or 0, node.end_col_offset or 0)


def loops_around(source: SourceText, frame: Frame) -> list[Frame]:
    """The headers of the loops in the frame's own function that repeat it, outermost first."""
    loops: list[Frame] = []
    node = next((loop for loop in _all_loops(source) if _holds(loop, frame)), None)
    while node and (child := next((child for child in ast.iter_child_nodes(node) if _holds(child, frame)), None)):
        if isinstance(node, Function):
            loops.clear()
        elif isinstance(node, ast.For | ast.While) and child in node.body:
            header = node.iter if isinstance(node, ast.For) else node.test
            loops.append(Frame(frame.path, node.lineno, node.col_offset, header.end_lineno, header.end_col_offset))
        elif isinstance(node, COMPREHENSIONS) and not isinstance(child, ast.comprehension):
            loops.append(frame_of(frame.path, node))
        node = child
    return loops
