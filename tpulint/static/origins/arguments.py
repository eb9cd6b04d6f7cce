"""Finds the expression that gives a value: a call's argument, a config's field, or a flag's default."""

import ast
from collections.abc import Iterator

from tpulint.source.bindings import bindings_in
from tpulint.source.module import File
from tpulint.source.syntax import flag_names, last_name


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
            if name in flag_names(node.args[:2]) and (default := default_in(node)):
                yield default
            if last_name(node.func).lower().endswith(("dict", "config", "namespace", "replace", "args")):
                yield from (keyword.value for keyword in node.keywords if keyword.arg == name)


def default_in(call: ast.Call) -> ast.expr | None:
    """The default in the declaration of a flag or of a dataclass's field."""
    function = last_name(call.func)
    if not function.startswith(("DEFINE_", "add_argument", "option", "field", "Field")):
        return None
    positional = call.args[1:2] if function.startswith("DEFINE_") else []
    return next(iter([*(keyword.value for keyword in call.keywords if keyword.arg == "default"), *positional]), None)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
