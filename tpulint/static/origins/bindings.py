"""Reads, from syntax alone, what a scope, a signature or a class binds a name to."""

import ast
from collections.abc import Iterator

from tpulint.static.origins.project import File, Function
from tpulint.static.origins.values import last_name

Binding = tuple[ast.AST, tuple[int | None, ...]]
"""An expression, a definition or an import, and the items to take from it in turn. None is any item."""


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, Function | ast.ClassDef):
            yield from own_nodes(child)


def _unpacked(target: ast.AST, path: tuple[int | None, ...] = ()) -> Iterator[tuple[str, tuple[int | None, ...]]]:
    if isinstance(target, ast.Tuple | ast.List):
        for index, item in enumerate(target.elts):
            yield from _unpacked(item, (*path, index))
    elif isinstance(target, ast.Name | ast.Attribute):
        yield ast.unparse(target), path


def bindings_in(scope: ast.AST) -> dict[str, list[Binding]]:
    """By name, or by dotted name such as `self.width`."""
    found: dict[str, list[Binding]] = {}
    for node in own_nodes(scope):
        named: list[tuple[str, Binding]] = []
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            named = [(name, (node.value, path)) for target in targets for name, path in _unpacked(target)]
        elif isinstance(node, ast.For | ast.comprehension):
            named = [(name, (node.iter, path)) for name, path in _unpacked(node.target, (None,))]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            named = [(node.name, (node, ()))]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            named = [(alias.asname or alias.name, (node, (index,))) for index, alias in enumerate(node.names)]
        for name, binding in named:
            found.setdefault(name, []).append(binding)
    return found


def parameters(function: Function) -> dict[str, ast.expr | None]:
    """In order, each with its default."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
    return {parameter.arg: default for parameter, default in zip((*positional, *arguments.kwonlyargs), defaults)}


def fields(kind: ast.ClassDef) -> dict[str, ast.expr | None]:
    annotated = (node for node in kind.body if isinstance(node, ast.AnnAssign))
    return {last_name(node.target): node.value for node in annotated}


def passed(call: ast.Call, names: list[str], name: str) -> ast.expr | bool:
    """The argument; False if there is none, and True if a `*` or `**` may hold it."""
    arguments = call.args[last_name(call.func) == "partial" :]
    if keyword := next((keyword for keyword in call.keywords if keyword.arg == name), None):
        return keyword.value
    before = arguments[: names.index(name) + 1] if name in names else []
    if any(isinstance(argument, ast.Starred) for argument in before):
        return True
    if name in names and names.index(name) < len(arguments):
        return arguments[names.index(name)]
    return any(keyword.arg is None for keyword in call.keywords)


def calls_of(name: str, file: File) -> list[ast.Call]:
    def callee(call: ast.Call) -> ast.expr:
        return call.args[0] if last_name(call.func) == "partial" and call.args else call.func

    return [call for call in file.calls if last_name(callee(call)) == name]


def settings_named(name: str, file: File) -> Iterator[ast.expr]:
    """What a config, a dict or a flag of this name is set to."""
    for node in file.parents:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                is_attribute = isinstance(target, ast.Attribute) and last_name(target.value) != "self"
                if (is_attribute and last_name(target) == name) or _text(getattr(target, "slice", None)) == name:
                    yield node.value
        elif isinstance(node, ast.ClassDef) and "Module" not in "".join(map(ast.unparse, node.bases)):
            yield from (value for value, _ in bindings_in(node).get(name, ()) if isinstance(value, ast.expr))
        elif isinstance(node, ast.Dict):
            yield from (value for key, value in zip(node.keys, node.values) if _text(key) == name)
        elif isinstance(node, ast.Call):
            flags = [_text(argument).lstrip("-").replace("-", "_") for argument in node.args[:2]]
            if name in flags and (default := default_in(node)):
                yield default
            if last_name(node.func).lower().endswith(("dict", "config", "namespace", "replace", "args")):
                yield from (keyword.value for keyword in node.keywords if keyword.arg == name)


def default_in(call: ast.Call) -> ast.expr | None:
    """Of a flag or a dataclass's field."""
    function = last_name(call.func)
    if not function.startswith(("DEFINE_", "add_argument", "option", "field", "Field")):
        return None
    positional = call.args[1:2] if function.startswith("DEFINE_") else []
    return next(iter([*(keyword.value for keyword in call.keywords if keyword.arg == "default"), *positional]), None)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
