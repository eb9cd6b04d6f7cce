"""Finds the expression that gives a value: a call's argument, a config's field, or a flag's default."""

import ast
import itertools
from collections.abc import Iterator

from tpulint.source.bindings import bindings_in
from tpulint.source.module import File
from tpulint.source.syntax import flag_names, last_name


def fields(kind: ast.ClassDef) -> dict[str, ast.expr | None]:
    annotated = (node for node in kind.body if isinstance(node, ast.AnnAssign))
    return {last_name(node.target): node.value for node in annotated}


def is_module(kind: ast.ClassDef) -> bool:
    return "Module" in "".join(map(ast.unparse, kind.bases))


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
        elif isinstance(node, ast.ClassDef) and not is_module(node):
            yield from (value for value, _ in bindings_in(node).get(name, ()) if isinstance(value, ast.expr))
        elif isinstance(node, ast.Dict):
            yield from (value for key, value in zip(node.keys, node.values) if _text(key) == name)
        elif isinstance(node, ast.Call):
            if (default := default_in(node)) and name in (each.rpartition(".")[2] for each in names_of_flag(node)):
                yield default
            if last_name(node.func).lower().endswith(("dict", "config", "namespace", "replace", "args")):
                yield from (keyword.value for keyword in node.keywords if keyword.arg == name)


def names_of_flag(call: ast.Call) -> list[str]:
    """All that it is typed as or kept under. A dataclass's field has none."""
    declared = call.args[:1] if last_name(call.func).startswith("DEFINE_") else call.args
    return flag_names([*declared, *(keyword.value for keyword in call.keywords if keyword.arg == "dest")])


def sections_around(value: ast.AST, file: File) -> list[str]:
    """`["model"]` for the 300 in `config.model.width = 300`, or in `dict(model={"width": 300})`."""
    keys: list[str] = []
    for inner, node in itertools.pairwise([value, *file.around(value)]):
        if isinstance(node, ast.keyword) and node.arg:
            keys.append(node.arg)
        elif isinstance(node, ast.Dict) and inner in node.values:
            keys.append(_text(node.keys[node.values.index(inner)]))
        elif isinstance(node, ast.Assign):
            target = node.targets[0]
            while isinstance(target, ast.Attribute | ast.Subscript):
                keys.append(target.attr if isinstance(target, ast.Attribute) else _text(target.slice))
                target = target.value
        elif not isinstance(node, ast.Call) or default_in(node):
            break
    return list(itertools.takewhile(bool, keys[1:]))[::-1]


def default_in(call: ast.Call) -> ast.expr | None:
    """The default in the declaration of a flag or of a dataclass's field."""
    function = last_name(call.func)
    if not function.startswith(("DEFINE_", "add_argument", "option", "field", "Field")):
        return None
    positional = call.args[1:2] if function.startswith("DEFINE_") else []
    return next(iter([*(keyword.value for keyword in call.keywords if keyword.arg == "default"), *positional]), None)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
