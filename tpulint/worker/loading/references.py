"""Follows the names in a file or a function to the code that defines them. It runs nothing but imports."""

import ast
import functools
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from tpulint.source.bindings import assigned_value, bound_names, imports_in, parameters, positional_names
from tpulint.source.module import File
from tpulint.source.resolver import Referent, Resolver, Symbol
from tpulint.source.syntax import calls_in, dotted_name, flag_names, names_in, own_nodes
from tpulint.source.text import read_or_empty
from tpulint.worker.loading.statements import split_statements

_DEEPEST = 6
S = TypeVar("S", bound="StaticScope")


class ScopedNode(NamedTuple, Generic[S]):
    """A piece of code, with the scope and the statement at which its names are looked up."""

    scope: S
    node: ast.AST
    position: int


@functools.cache
def _locals_of(function: ast.FunctionDef) -> set[str]:
    """Its `x` is not the script's. A default, as in `width=width`, does read the name outside."""
    declared = (node.names for node in ast.walk(function) if isinstance(node, ast.Global | ast.Nonlocal))
    outer = names_in(function.args).union(*declared, *map(names_in, function.decorator_list))
    return (bound_names(function.body) | set(parameters(function))) - outer


class LoadedModules(Resolver):
    """The resolver of a process that has run the imports, so Python itself says which file each one means."""

    def __init__(self, path: str, root: Path) -> None:
        super().__init__(path, root, read_or_empty)
        self.scopes: dict[str, Any] = {}
        """By path."""

    def is_installed(self, module: str) -> bool:
        return module in sys.modules

    def find(self, importer: str, module: str, level: int = 0) -> File | None:
        if level:
            return super().find(importer, module, level)
        path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        return self.file(path) if path in self.scopes else None


@dataclass(eq=False, repr=False)
class StaticScope(ABC):
    """The body of a file or a function. A `position` is the index of one of its statements."""

    body: Sequence[ast.stmt]
    path: str
    resolver: LoadedModules
    parent: Self | None = None
    arguments: Mapping[str, ScopedNode[Self] | None] = field(default_factory=dict)
    """A function's parameters, each as an expression at a position of its caller; None if nothing is passed."""

    def __post_init__(self) -> None:
        self.statements = split_statements(self.body)
        self.setters: dict[str, list[int]] = defaultdict(list)
        for index, statement in enumerate(self.statements):
            for name in statement.binds | statement.changes | statement.lends:
                self.setters[name].append(index)
        self.hidden: set[str] = {*self.setters, *self.arguments, *(self.parent.hidden if self.parent else ())}
        self._entered: dict[ast.Call, Self] = {}

    @property
    def end(self) -> int:
        """The position after the last statement."""
        return len(self.statements)

    @abstractmethod
    def run(self, index: int) -> dict[str, Any]:
        """Runs a statement, once, and gives the names that it set."""

    def origins(self, name: str, position: int) -> list[ScopedNode[Self]]:
        """The statements or the argument that may have set a name, latest first."""
        setters = [index for index in self.setters.get(name, ()) if name in self.statements[index].binds]
        if found := [index for index in setters if index < position and not self.statements[index].is_block]:
            return [ScopedNode(self, self.statements[index].node, index) for index in reversed(found)]
        if name in self.arguments:
            return list(filter(None, [self.arguments[name]]))
        return self.parent.origins(name, self.parent.end) if self.parent else []

    def definitions(self, dotted: str, position: int) -> Iterator[ScopedNode[Self] | None]:
        """For each origin of `name` or `module.name`, the statement that sets it, in whichever file of the project."""
        name, *attributes = dotted.split(".")
        if name not in self.hidden:
            # Only a star import can have set it.
            yield self._first_loaded(self.resolver.resolve(self.resolver.file(self.path), dotted))
        for origin in self.origins(name, position):
            yield origin.scope._imported(origin, name, attributes) or (None if attributes else origin)

    def _imported(self, origin: ScopedNode[Self], name: str, attributes: list[str]) -> ScopedNode[Self] | None:
        if not isinstance(origin.node, ast.stmt) or not self.statements[origin.position].is_definition:
            return None
        imported = next((each for each in imports_in(own_nodes([origin.node]), self.path) if each.name == name), None)
        if not imported:
            return None
        try:
            home = getattr(self.run(origin.position)[name], "__module__", "")
        except (Exception, SystemExit):
            return None
        found = self.resolver.follow(imported)
        if isinstance(home, str) and (file := self.resolver.find(self.path, home)):
            # The value's own module shows which branch ran, or what a package's `__getattr__` handed out.
            taken: list[Referent] = [each for each in found if isinstance(each, Symbol) and each.file is file]
            found = taken or found or self.resolver.resolve(file, imported.member)
        return self._first_loaded(self.resolver.members(found, attributes))

    def _first_loaded(self, candidates: list[Referent]) -> ScopedNode[Self] | None:
        """Where an `if` chooses among imports, the files of the branches not taken were not loaded."""
        homes = ((self.resolver.scopes.get(c.file.path), c.name) for c in candidates if isinstance(c, Symbol))
        return next((origin for scope, name in homes if scope for origin in scope.origins(name, scope.end)), None)

    def reach(self, node: ast.AST, position: int, *, through_values: bool = True) -> Iterator[ScopedNode[Self]]:
        """The code, then the definitions of the names that it uses, and of those that they use."""
        pending, seen = [(ScopedNode(self, node, position), 0)], {node}
        for code, depth in pending:
            yield code
            if depth == _DEEPEST:
                continue
            scope, callees = code.scope, [call.func for call in calls_in(code.node)]
            at = scope.end if isinstance(code.node, ast.FunctionDef) else code.position
            names = names_in(code.node) if through_values else {f.id for f in callees if isinstance(f, ast.Name)}
            if isinstance(code.node, ast.FunctionDef):
                names -= _locals_of(code.node)
            used = [each for name in sorted(names) for each in scope.definitions(name, at)]
            for each in used + [member for callee in callees for member in scope.members(callee, at)]:
                if each and each.node not in seen and not isinstance(each.node, ast.ClassDef):
                    seen.add(each.node)
                    pending.append((each, depth + 1))

    @functools.cached_property
    def _class_members(self) -> dict[str, list[tuple[str, ScopedNode[Self]]]]:
        """By name: each class's methods and its `self.name = ...` statements, after the class's name."""
        members = defaultdict(list)
        for position, kind in enumerate(statement.node for statement in self.statements):
            if isinstance(kind, ast.ClassDef):
                for node in ast.walk(kind):
                    if isinstance(node, ast.Assign) and (name := dotted_name(node.targets[0]).partition("self.")[2]):
                        members[name].append((kind.name, ScopedNode(self, node, position)))
                    elif isinstance(node, ast.FunctionDef) and node in kind.body:
                        members[node.name].append((kind.name, ScopedNode(self, node, position)))
        return members

    def members(self, attribute: ast.expr, position: int) -> list[ScopedNode[Self]]:
        """What `trainer.fit` is, where the source shows which class `trainer` was made from."""
        if not isinstance(attribute, ast.Attribute):
            return []
        scope = self
        made: ast.AST | None = attribute.value
        if dotted_name(attribute.value) == "self":
            while scope.parent:
                scope = scope.parent
            return [member for _, member in scope._class_members.get(attribute.attr, ())]
        while isinstance(made, ast.Name) and (origins := scope.origins(made.id, position)):
            scope, node, position = origins[-1]
            made = assigned_value(node, made.id)
        kind = scope.definition(made.func, position) if isinstance(made, ast.Call) else None
        if not kind or not isinstance(kind.node, ast.ClassDef):
            return []
        return [member for name, member in kind.scope._class_members.get(attribute.attr, ()) if name == kind.node.name]

    def definition(self, node: ast.AST, position: int) -> ScopedNode[Self] | None:
        return next(self.definitions(dotted_name(node), position), None)

    def callee_of(self, call: ast.AST | None, position: int) -> ScopedNode[Self] | None:
        """The function or method of the project that this calls."""
        if not isinstance(call, ast.Call):
            return None
        found = [self.definition(call.func, position), *self.members(call.func, position)]
        return next((each for each in found if each and isinstance(each.node, ast.FunctionDef)), None)

    def enter(self, function: ScopedNode[Self], call: ast.Call | None = None, position: int = 0) -> Self:
        """The function's body as a scope of its own, with the call's arguments still unevaluated."""
        if call in self._entered:
            return self._entered[call]
        node, home = function.node, function.scope
        assert isinstance(node, ast.FunctionDef)
        defaults, positional = parameters(node), positional_names(node)
        for option in node.decorator_list:
            # click gives a command's defaults in its decorators.
            if isinstance(option, ast.Call) and dotted_name(option.func).endswith("option"):
                default = next((item.value for item in option.keywords if item.arg == "default"), None)
                defaults |= {flag: default for flag in flag_names(option.args) if default and flag in defaults}
        arguments: dict[str, Any] = {name: value and function._replace(node=value) for name, value in defaults.items()}
        if call:
            owner = [call.func.value] if isinstance(call.func, ast.Attribute) and positional[:1] == ["self"] else []
            for name, value in zip(positional, owner + call.args):
                if isinstance(value, ast.Starred):
                    break
                arguments[name] = ScopedNode(self, value, position)
            arguments |= {item.arg: ScopedNode(self, item.value, position) for item in call.keywords if item.arg}
        scope = replace(home, body=node.body, parent=home, arguments=arguments)
        if call:
            self._entered[call] = scope
        return scope
