"""How the code around a layer chooses its dtype, so that an edit can choose it the same way."""

import ast
from collections import Counter
from collections.abc import Iterator

from tpulint.commands.fix.uses import variables
from tpulint.source.bindings import bindings_in, parameters
from tpulint.source.module import File
from tpulint.source.syntax import Function, dotted_name, last_name, root_name
from tpulint.static.origins.arguments import fields

_NAMES = ("dtype", "compute_dtype")
_LIBRARIES = ("jnp", "np", "jax", "numpy", "ml_dtypes")


def configured_dtype(layer: ast.Call, file: File) -> str:
    """The expression that its nearest neighbours use, or else a `dtype` field or parameter. Empty if there is none."""
    for scope in file.around(layer):
        if isinstance(scope, Function | ast.ClassDef | ast.Module):
            usable = (each for each in dtype_choices(scope) if _is_in_reach(each, layer, file))
            for text, _ in Counter(map(ast.unparse, usable)).most_common(1):
                return text
        if isinstance(scope, Function) and (name := next((n for n in _NAMES if n in parameters(scope)), None)):
            return name
        if isinstance(scope, ast.ClassDef) and (name := next((n for n in _NAMES if n in fields(scope)), None)):
            return f"self.{name}"
    return ""


def dtype_choices(scope: ast.AST) -> Iterator[ast.expr]:
    """The `dtype=` of each layer in it that has no literal there."""
    for node in ast.walk(scope):
        if isinstance(node, ast.Call) and (last_name(node.func)[:1].isupper() or last_name(node.func) == "partial"):
            for value in (keyword.value for keyword in node.keywords if keyword.arg == "dtype"):
                if not isinstance(value, ast.Constant) and root_name(value) not in _LIBRARIES:
                    yield value


def _is_in_reach(choice: ast.expr, layer: ast.Call, file: File) -> bool:
    """Whether it means at the layer what it means where it stands."""
    around = list(file.around(layer))
    if root_name(choice) == "self":
        kind = next((each for each in around if isinstance(each, ast.ClassDef)), None)
        field = [*dotted_name(choice).split("."), ""][1]
        return bool(kind and (kind in file.around(choice) or field in fields(kind)))
    for name in (each.id for each in ast.walk(choice) if isinstance(each, ast.Name)):
        there, here = (_scope_of(name, node, file) for node in (choice, layer))
        lines = [getattr(value, "lineno", 0) for value, _ in bindings_in(here).get(name, ())]
        if there is not here or (here is not file.tree and min(lines, default=0) >= layer.lineno):
            return False
    return True


def _scope_of(name: str, node: ast.AST, file: File) -> ast.AST:
    return next(
        (each for each in file.around(node) if isinstance(each, Function) and name in variables(each)), file.tree
    )
