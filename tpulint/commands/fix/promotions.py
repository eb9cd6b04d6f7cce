"""Edits that keep a bf16 model in bf16: a Python float for a NumPy scalar, and a layer's `dtype`."""

import ast
from collections.abc import Iterator

from tpulint.commands.fix.edits import Edit
from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Frame
from tpulint.source.bindings import bindings_in
from tpulint.source.module import File
from tpulint.source.syntax import Function, last_name
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.values import Code, Context

_DTYPES = {"bf16": "bfloat16", "f16": "float16"}


def promotion_edits(finding: Finding, frames: tuple[Frame, ...], evaluator: Evaluator) -> tuple[str, list[Edit]]:
    file = evaluator.project.file(frames[0].path)
    node = file.node_at(frames[0])
    if node and finding.cost["source"] == "scalar":
        calls = dict.fromkeys(_numpy_calls(node, file))
        return "make a NumPy scalar a Python float", [
            Edit(file.frame(call), "replace", "float({old})") for call in calls
        ]
    if isinstance(node, ast.Call) and finding.cost["source"] == "layer":
        built = evaluator.values(node.func, Context(file, frames[1:]))
        layers = [(each.node, each.context.file) for each in built if isinstance(each, Code)]
        return "give a layer its dtype", [
            Edit(home.frame(call), "keyword", f"dtype={_spelled(_DTYPES[finding.cost['dtype']], home)}")
            for call, home in layers
            if isinstance(call, ast.Call) and last_name(call.func)[:1].isupper()
            if not any(keyword.arg in ("dtype", None) for keyword in call.keywords)
        ]
    return "", []


def _aliases(module: str, file: File) -> list[str]:
    found = []
    for node in file.tree.body:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            found += [alias.asname or alias.name] * (prefix + alias.name == module)
    return found


def _spelled(dtype: str, file: File) -> str:
    names = [*_aliases("jax.numpy", file), *(f"{name}.numpy" for name in _aliases("jax", file))]
    return f"{names[0]}.{dtype}" if names else f'"{dtype}"'


def _numpy_calls(node: ast.AST, file: File, depth: int = 2) -> Iterator[ast.Call]:
    """In the expression's arithmetic, or in that of the names in it."""
    if isinstance(node, ast.Call) and last_name(getattr(node.func, "value", node)) in _aliases("numpy", file):
        yield node
    elif isinstance(node, ast.Name | ast.Attribute) and depth:
        scopes = [scope for scope in file.around(node) if isinstance(scope, Function | ast.Module)]
        kinds = (kind.body for kind in file.around(node) if isinstance(kind, ast.ClassDef))
        methods = [method for body in kinds for method in body] if isinstance(node, ast.Attribute) else []
        bound = (bindings_in(scope).get(ast.unparse(node)) for scope in (*scopes, *methods))
        for value, _ in next(filter(None, bound), ()):
            yield from _numpy_calls(value, file, depth - 1)
    elif isinstance(node, ast.BinOp | ast.UnaryOp) or last_name(getattr(node, "func", node)) == "where":
        for child in ast.iter_child_nodes(node):
            yield from _numpy_calls(child, file, depth)
