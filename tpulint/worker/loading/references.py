"""Follows names through the project's source to the code that defines them, without running it."""

import ast
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from tpulint.worker.loading.steps import IMPORTS, dotted, names_in

if TYPE_CHECKING:
    from tpulint.worker.loading.scope import Scope

SCOPE_ATTRIBUTE = "__tpulint_scope__"
_DEEPEST = 6


class Source(NamedTuple):
    """A piece of code, and the place from which its names are looked up."""

    scope: "Scope"
    node: ast.AST
    position: int


def words_in(node: ast.AST) -> set[str]:
    """The names and attributes that the code spells out, with imports under their original names."""
    return {
        getattr(child, "attr", None) or getattr(child, "id", None) or getattr(child, "name", "")
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.Attribute | ast.alias)
    }


def scope_of(value: Any) -> "Scope | None":
    """The scope of a project's module, or of the module that defines a function or class."""
    if not isinstance(value, ModuleType):
        home = getattr(value, "__module__", None)
        value = sys.modules.get(home) if isinstance(home, str) else None
    scope: Scope | None = vars(value).get(SCOPE_ATTRIBUTE) if value else None
    return scope


class References:
    def __init__(self, scope: "Scope") -> None:
        self._scope = scope
        self._entered: dict[ast.Call, Scope] = {}

    def origins(self, name: str, position: int) -> list[Source]:
        """The statements or the argument that may have set a name, latest first."""
        scope = self._scope
        setters = [index for index in scope.setters.get(name, ()) if name in scope.steps[index].binds]
        if found := [index for index in setters if index < position and not scope.steps[index].is_block]:
            return [Source(scope, scope.steps[index].node, index) for index in reversed(found)]
        if name in scope.arguments:
            argument = scope.arguments[name]
            return [Source(*argument)] if argument else []
        return scope.parent.reader.origins(name, len(scope.parent.steps)) if scope.parent else []

    def reach(self, node: ast.AST, position: int, *, through_values: bool = True) -> Iterator[Source]:
        """The code, then the definitions of the names that it uses, and of those that they use."""
        pending, seen = [(Source(self._scope, node, position), 0)], {node}
        while pending:
            source, depth = pending.pop(0)
            yield source
            at = len(source.scope.steps) if isinstance(source.node, ast.FunctionDef) else source.position
            names = names_in(source.node) if through_values else _called_names(source.node)
            for name in sorted(names) if depth < _DEEPEST else ():
                for origin in source.scope.reader.origins(name, at):
                    origin = _imported_definition(origin, name) or origin
                    if origin.node not in seen:
                        seen.add(origin.node)
                        if not isinstance(origin.node, ast.ClassDef):
                            pending.append((origin, depth + 1))
            for call in (child for child in ast.walk(source.node) if isinstance(child, ast.Call) and depth < _DEEPEST):
                for member in source.scope.reader.members(call.func, at):
                    if member.node not in seen:
                        seen.add(member.node)
                        pending.append((member, depth + 1))

    @functools.cached_property
    def _class_members(self) -> dict[str, list[tuple[str, Source]]]:
        """By name: each class's methods and its `self.name = ...` statements, after the class's name."""
        members = defaultdict(list)
        for position, step in enumerate(self._scope.steps):
            for node in ast.walk(step.node) if isinstance(step.node, ast.ClassDef) else ():
                name = dotted(node.targets[0]).partition("self.")[2] if isinstance(node, ast.Assign) else ""
                if name or (isinstance(node, ast.FunctionDef) and node in getattr(step.node, "body", ())):
                    members[name or getattr(node, "name", "")].append(
                        (min(step.binds), Source(self._scope, node, position))
                    )
        return members

    def members(self, attribute: ast.expr, position: int) -> list[Source]:
        """What `trainer.fit` is, where the source shows which class `trainer` was made from."""
        if not isinstance(attribute, ast.Attribute):
            return []
        module = self._scope
        while module.parent:
            module = module.parent
        if dotted(attribute.value) == "self":
            return [member for _, member in module.reader._class_members.get(attribute.attr, ())]
        scope, owner = self._scope, attribute.value
        made: ast.AST = owner
        while isinstance(made, ast.Name) and (origins := scope.reader.origins(made.id, position)):
            scope, node, position = origins[-1]
            made = _assigned(node, made.id)
        kind = scope.reader.definition(made.func, position) if isinstance(made, ast.Call) else None
        if not kind or not isinstance(kind.node, ast.ClassDef):
            return []
        return [
            member
            for name, member in kind.scope.reader._class_members.get(attribute.attr, ())
            if name == kind.node.name
        ]

    def definition(self, node: ast.AST, position: int) -> Source | None:
        """The statement that sets `name` or `module.name`, in whichever file of the project."""
        name, _, attribute = dotted(node).partition(".")
        for origin in self.origins(name, position)[:1]:
            return _imported_definition(origin, name, attribute) or (None if attribute else origin)
        return None

    def callee_of(self, call: ast.AST, position: int) -> Source | None:
        """The function or method of the project that this calls."""
        if not isinstance(call, ast.Call):
            return None
        found = [self.definition(call.func, position), *self.members(call.func, position)]
        return next((source for source in found if source and isinstance(source.node, ast.FunctionDef)), None)

    def enter(self, function: Source, call: ast.Call | None, position: int) -> "Scope":
        """The function's body as a scope of its own, with the call's arguments still unevaluated."""
        if call in self._entered:
            return self._entered[call]
        node, home = function.node, function.scope
        assert isinstance(node, ast.FunctionDef)
        positional = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
        keyword = [parameter.arg for parameter in node.args.kwonlyargs]
        defaults = [*zip(reversed(positional), reversed(node.args.defaults)), *zip(keyword, node.args.kw_defaults)]
        arguments: dict[str, tuple[Scope, ast.expr, int] | None] = dict.fromkeys(positional + keyword)
        arguments.update((name, (home, value, function.position)) for name, value in defaults if value)
        for option in (d for d in node.decorator_list if isinstance(d, ast.Call) and dotted(d.func).endswith("option")):
            # click gives a command's defaults in its decorators.
            flags = [str(a.value).lstrip("-").replace("-", "_") for a in option.args if isinstance(a, ast.Constant)]
            default = next((item.value for item in option.keywords if item.arg == "default"), None)
            arguments.update(
                (flag, (home, default, function.position)) for flag in flags if default and flag in arguments
            )
        if call:
            owner = [call.func.value] if isinstance(call.func, ast.Attribute) and positional[:1] == ["self"] else []
            for name, value in zip(positional, owner + call.args):
                if isinstance(value, ast.Starred):
                    break
                arguments[name] = self._scope, value, position
            arguments.update((item.arg, (self._scope, item.value, position)) for item in call.keywords if item.arg)
        scope = type(home)(node.body, home.path, home.workshop, home.namespace, home, arguments)
        if call:
            self._entered[call] = scope
        return scope


def _assigned(node: ast.AST, name: str) -> ast.AST:
    """The part of an assignment's right side that the name gets."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return next((value for target, value in zip(targets, values) if dotted(target) == name), node)
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return value
    return node


def _called_names(node: ast.AST) -> set[str]:
    calls = (child for child in ast.walk(node) if isinstance(child, ast.Call))
    return {call.func.id for call in calls if isinstance(call.func, ast.Name)}


def _imported_definition(origin: Source, name: str, attribute: str = "") -> Source | None:
    """Follows an import to the statement that sets the name in another file of the project."""
    if not isinstance(origin.node, IMPORTS):
        return None
    try:
        value = origin.scope.run(origin.position)[name]
    except (Exception, SystemExit):
        return None
    scope = scope_of(value)
    original = attribute or next((a.name for a in origin.node.names if (a.asname or a.name) == name), name)
    found = scope.reader.origins(original, len(scope.steps)) if scope else []
    return found[0] if found else None
