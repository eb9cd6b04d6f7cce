"""Small questions about syntax trees, which every reader of source code asks."""

import ast
from collections.abc import Callable, Iterable, Iterator

from tpulint.ir.program import Frame

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def frame_of(path: str, node: ast.expr | ast.stmt) -> Frame:
    return Frame(path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def dotted_name(node: ast.AST, otherwise: Callable[[ast.AST], str] = lambda _: "") -> str:
    """`a.b.c` for that expression. `otherwise` spells a part that is no name, such as the `f()` of `f().c`."""
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value, otherwise)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else otherwise(node)


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`. Empty for what is no name or attribute."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[0].c`. Empty if it starts with no name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def own_nodes(nodes: Iterable[ast.AST], *, comprehensions: bool = False) -> Iterator[ast.AST]:
    """These nodes and those below them, in source order, without the insides of nested scopes."""
    closed = (*DEFINITIONS, ast.Lambda, *(() if comprehensions else COMPREHENSIONS))
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, closed):
            pending += list(ast.iter_child_nodes(node))[::-1]


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    return (child for child in ast.walk(node) if isinstance(child, ast.Call))


def names_in(node: ast.AST) -> set[str]:
    """The variables that the code reads."""
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)}


def words_in(node: ast.AST) -> set[str]:
    """The names and attributes that the code spells out, with imports under their original names."""
    return {child.name if isinstance(child, ast.alias) else last_name(child) for child in ast.walk(node)} - {""}


def flag_names(arguments: Iterable[ast.expr]) -> list[str]:
    """`batch_size` for the `"--batch-size"` in a flag's declaration."""
    return [str(each.value).lstrip("-").replace("-", "_") for each in arguments if isinstance(each, ast.Constant)]


def is_main_guard(node: ast.stmt) -> bool:
    """Whether it is `if __name__ == "__main__":`."""
    match node:
        case ast.If(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])):
            return {last_name(side) or getattr(side, "value", 0) for side in (left, right)} == {"__name__", "__main__"}
    return False
