"""A parsed Python file, with indexes of its nodes and of the names that an import of it sets."""

import ast
import bisect
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from tpulint.ir.program import Frame
from tpulint.source.bindings import Import, bound_names, imports_in
from tpulint.source.syntax import frame_of, is_main_guard
from tpulint.source.text import SourceText, Unreadable


class File:
    def __init__(self, path: str, source: SourceText) -> None:
        self.path, self.source = path, source
        self._matching_lines: dict[re.Pattern[str], list[int]] = {}

    @cached_property
    def tree(self) -> ast.Module:
        """Empty if the file cannot be parsed."""
        try:
            return self.source.parse()
        except Unreadable:
            return ast.Module([], [])

    @cached_property
    def top_level(self) -> dict[str, list[ast.stmt]]:
        """By name, the statements that may bind it when the file is imported. `*` has the star imports."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in _run_on_import(self.tree.body):
            # Only an assignment's targets, since walking a large table of constants is slow.
            parts = statement.targets if isinstance(statement, ast.Assign) else [statement]
            for name in bound_names(parts):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def fallbacks(self) -> dict[Import, Import]:
        """For an import in a top-level `try`, the one in its `except` that binds the same name."""
        found: dict[Import, Import] = {}
        for node in self.tree.body:
            for handler in node.handlers if isinstance(node, ast.Try) else ():
                instead = {each.name: each for each in imports_in(handler.body, self.path)}
                tried = imports_in(ast.iter_child_nodes(node), self.path)
                found |= {each: instead[each.name] for each in tried if each.name in instead}
        return found

    def exports(self, name: str) -> bool:
        """Whether a star import takes this name. An `__all__` counts only if it is written out in one piece."""
        match self.top_level.get("__all__"):
            case [ast.Assign(value=ast.List(elts=items) | ast.Tuple(elts=items))] if "__all__." not in self.source.text:
                return any(not isinstance(item, ast.Constant) or item.value == name for item in items)
        return not name.startswith("_")

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.parents if isinstance(node, ast.Call)]

    @cached_property
    def _by_end(self) -> dict[tuple[int | None, int | None], list[ast.expr]]:
        found: dict[tuple[int | None, int | None], list[ast.expr]] = {}
        for node in self.parents:
            if isinstance(node, ast.expr):
                found.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
        return found

    def node_at(self, frame: Frame) -> ast.expr | None:
        """Python starts a method call that spans lines at the method's name, so the end is the surer mark."""
        nodes = self._by_end.get((frame.end_line, frame.end_column), [])
        exact = (node for node in nodes if (node.lineno, node.col_offset) == (frame.line, frame.column))
        return next(exact, None) or next((node for node in reversed(nodes) if isinstance(node, ast.Call)), None)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node's ancestors, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def frame(self, node: ast.expr) -> Frame:
        return frame_of(self.path, node)

    def mentions(self, words: re.Pattern[str], node: ast.expr | ast.stmt) -> bool:
        """Searches the text of the node's lines, which is far quicker than walking the tree."""
        if words not in self._matching_lines:
            starts = (match.start() for match in words.finditer(self.source.text))
            self._matching_lines[words] = [bisect.bisect_right(self._line_starts, start) for start in starts]
        lines = self._matching_lines[words]
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        return bisect.bisect_left(lines, first) < bisect.bisect_right(lines, node.end_lineno or first)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.source.text))]


def _run_on_import(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """With `if`, `try` and `with` opened up. Handlers come before their `try`, so that the likelier binding is last."""
    for statement in body:
        match statement:
            case ast.If():
                yield from _run_on_import(([] if is_main_guard(statement) else statement.body) + statement.orelse)
            case ast.Try():
                handlers = [each for handler in statement.handlers for each in handler.body]
                yield from _run_on_import(handlers + statement.body + statement.orelse + statement.finalbody)
            case ast.With():
                yield from _run_on_import(statement.body)
            case ast.Expr() | ast.AnnAssign(value=None):
                pass
            case _:
                yield statement
