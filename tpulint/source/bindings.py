"""What a statement, a scope or a signature binds each name to, from syntax alone."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tpulint.source.syntax import DEFINITIONS, IMPORTS, Function, own_nodes

Indices = tuple[int | None, ...]
Binding = tuple[ast.AST, Indices]
"""An expression, a definition or an import, and the items to take from it in turn. None is any item."""


@dataclass(frozen=True, slots=True)
class Import:
    """`from <level dots><module> import <member> as <alias>`, or with no member `import <module> as <alias>`."""

    importer: str
    """The path of the file that it is in."""
    level: int
    module: str
    member: str
    alias: str | None

    @property
    def name(self) -> str:
        """The name that it binds, or `*`."""
        return self.alias or self.member or self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        return ".".join(filter(None, (self.module, self.member)))


def imports_in(nodes: Iterable[ast.AST], importer: str = "") -> Iterator[Import]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (Import(importer, 0, alias.name, "", alias.asname) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (Import(importer, node.level, node.module or "", each.name, each.asname) for each in node.names)


def bound_names(code: Iterable[ast.AST]) -> set[str]:
    """The variables that it sets in its own scope. A star import gives `*`."""
    names = set()
    for node in own_nodes(code):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def bindings_in(scope: ast.AST) -> dict[str, list[Binding]]:
    """By name, or by dotted name such as `self.width`."""
    found: dict[str, list[Binding]] = {}
    for node in own_nodes(ast.iter_child_nodes(scope), comprehensions=True):
        for name, binding in bindings_of(node):
            found.setdefault(name, []).append(binding)
    return found


def bindings_of(node: ast.AST) -> Iterator[tuple[str, Binding]]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        yield from ((name, (node.value, indices)) for target in targets for name, indices in _unpacked(target))
    elif isinstance(node, ast.For | ast.comprehension):
        yield from ((name, (node.iter, indices)) for name, indices in _unpacked(node.target, (None,)))
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name, (node, ())
    elif isinstance(node, IMPORTS):
        for index, each in enumerate(imports_in([node])):
            # `import a.b` binds `a`, and makes `a.b` a module too.
            yield from ((name, (node, (index,))) for name in {each.name, each.alias or each.member or each.module})


def assigned_value(node: ast.AST, name: str) -> ast.expr | None:
    """What an assignment gives the name, such as `pair[1]` for the `b` of `a, b = pair`. An expression gives itself."""
    value, indices = (node, ()) if isinstance(node, ast.expr) else dict(bindings_of(node)).get(name, (None, ()))
    if not isinstance(value, ast.expr) or None in indices:
        return None
    for index in indices:
        items = value.elts if isinstance(value, ast.Tuple) else []
        placed: dict[object, ast.expr] = {} if ast.Starred in map(type, items) else dict(enumerate(items))
        value = placed.get(index) or ast.Subscript(value, ast.Constant(index), ast.Load())
    return value


def _unpacked(target: ast.AST, indices: Indices = ()) -> Iterator[tuple[str, Indices]]:
    if isinstance(target, ast.Tuple | ast.List):
        for index, item in enumerate(target.elts):
            follows_star = any(isinstance(each, ast.Starred) for each in target.elts[:index])
            yield from _unpacked(item, (*indices, index - len(target.elts) * follows_star))
    elif isinstance(target, ast.Name | ast.Attribute):
        yield ast.unparse(target), indices


def positional_names(function: Function) -> list[str]:
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]


def parameters(function: Function) -> dict[str, ast.expr | None]:
    """In order, each with its default. `*args` and `**kwargs` are left out."""
    signature, positional = function.args, positional_names(function)
    defaults = [*[None] * (len(positional) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    return dict(zip([*positional, *(parameter.arg for parameter in signature.kwonlyargs)], defaults))
