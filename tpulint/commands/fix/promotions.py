"""Edits that keep a bf16 model in bf16: a Python float for a NumPy scalar, and a layer's `dtype`."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.commands.fix.configured_dtype import configured_dtype, dtype_choices
from tpulint.commands.fix.dtype_users import DtypeUsers
from tpulint.commands.fix.edits import Edit
from tpulint.commands.fix.trials import Linted
from tpulint.commands.fix.uses import Use, WholeProject, reads
from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Frame
from tpulint.source.bindings import bindings_in
from tpulint.source.module import File
from tpulint.source.syntax import Function, last_name
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.values import Code, Context

_DTYPES = {"bf16": "bfloat16", "f16": "float16"}
_GIVE_FLOATS = ("sqrt", "cbrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh", "float32", "float64")


class Promotion(NamedTuple):
    what: str
    edits: list[Edit]
    doubt: str
    """Empty if it is proven to change no other user's numbers."""


def promotion(
    finding: Finding, frames: tuple[Frame, ...], linted: Linted, everything: list[Linted], project: WholeProject
) -> Promotion | None:
    file = project.file(frames[0].path)
    node, users = file.node_at(frames[0]), DtypeUsers(linted, everything, frames[0], project)
    if node and finding.cost["source"] == "scalar":
        what, calls = "make a NumPy scalar a Python float", dict.fromkeys(_numpy_calls(node, file))
        edits = [Edit(file.frame(call), "replace", "float({old})") for call in calls]
        doubts = [
            _other_use(Use(call, file)) or users.doubt(Use(call, file), spares_f32=_is_one_float(call, file))
            for call in calls
        ]
    elif isinstance(node, ast.Call) and finding.cost["source"] == "layer":
        what, edits, doubts = "give a layer its dtype", [], []
        for call, home in _layers(node, Context(file, frames[1:]), project):
            layer, configured = Use(call, home), configured_dtype(call, home)
            dtype = configured or _spelled(_DTYPES[finding.cost["dtype"]], home)
            edits.append(Edit(home.frame(call), "keyword", f"dtype={dtype}"))
            if not configured and (choice := next(dtype_choices(home.tree), None)):
                doubts.append(f"the dtype at {Use(choice, home)} is configurable, and this one would not be")
            doubts.append(users.doubt(layer, spares_f32=bool(configured)))
    else:
        return None
    return Promotion(what, edits, next(filter(None, doubts), "")) if edits else None


def _layers(call: ast.Call, context: Context, project: WholeProject) -> Iterator[tuple[ast.Call, File]]:
    """Where the layer that it calls is built with no dtype."""
    for each in Evaluator(project, None).values(call.func, context):
        if isinstance(each, Code) and isinstance(built := each.node, ast.Call):
            has_dtype = any(keyword.arg in ("dtype", None) for keyword in built.keywords)
            if last_name(built.func)[:1].isupper() and not has_dtype:
                yield built, each.context.file


def _other_use(scalar: Use) -> str:
    """A Python float has no `astype` or `shape`, and is no index, so the value may go only into arithmetic."""
    statement = next(node for node in scalar.file.around(scalar.node) if isinstance(node, ast.stmt))
    for target in statement.targets if isinstance(statement, ast.Assign) else ():
        found: list[ast.AST] = list(reads(target.id, scalar.scope)) if isinstance(target, ast.Name) else []
        if isinstance(target, ast.Attribute):
            found += (each for each in scalar.file.parents if getattr(each, "attr", "") == target.attr)
        for each in found:
            parent = scalar.file.parents[each]
            is_operand = (
                isinstance(parent, ast.BinOp | ast.UnaryOp) or last_name(getattr(parent, "func", parent)) == "where"
            )
            if _is_scalar_source(statement, scalar.node) and each is not target and not is_operand:
                return f"`{ast.unparse(target)}` is also used at {Use(each, scalar.file)}, perhaps as a NumPy value"
    return ""


def _is_scalar_source(statement: ast.stmt, call: ast.AST) -> bool:
    """Whether the statement assigns the scalar itself, and not an array that it scales."""
    value = getattr(statement, "value", None)
    while isinstance(value, ast.BinOp | ast.UnaryOp):
        operands = [each for each in ast.iter_child_nodes(value) if isinstance(each, ast.expr)]
        rest = [each for each in operands if not isinstance(each, ast.Constant)]
        value = rest[0] if len(rest) == 1 else None
    return value is call


def _is_one_float(call: ast.Call, file: File) -> bool:
    """Whether it is so for any caller, so that `float` neither fails nor changes an f32 result."""
    return last_name(call.func) in _GIVE_FLOATS and all(_is_number(each, file) for each in call.args)


def _is_number(node: ast.AST, file: File, depth: int = 3) -> bool:
    match node:
        case ast.Constant() | ast.Subscript(value=ast.Attribute(attr="shape"), slice=ast.Constant() | ast.UnaryOp()):
            return True
        case ast.BinOp():
            return _is_number(node.left, file, depth) and _is_number(node.right, file, depth)
        case ast.Attribute(value=ast.Name(id="self")):
            kinds = (each for each in file.around(node) if isinstance(each, ast.ClassDef))
            fields = (each for kind in kinds for each in kind.body if isinstance(each, ast.AnnAssign))
            return any(last_name(f.target) == node.attr and last_name(f.annotation) in ("int", "float") for f in fields)
        case ast.Name() if depth:
            for scope in (each for each in file.around(node) if isinstance(each, Function | ast.Module)):
                signature = [] if isinstance(scope, ast.Module) else ast.walk(scope.args)
                if given := next((n for n in signature if isinstance(n, ast.arg) and n.arg == node.id), None):
                    return last_name(given.annotation or given) in ("int", "float")
                if bound := bindings_in(scope).get(node.id):
                    return all(
                        last_name(value) == "shape" if indices else _is_number(value, file, depth - 1)
                        for value, indices in bound
                    )
    return False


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
