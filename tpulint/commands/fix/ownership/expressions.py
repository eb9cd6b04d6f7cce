"""What each expression may hold. A read of a donated array ends the walk with a `Doubt`."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from tpulint.commands.fix.ownership.heap import Heap
from tpulint.commands.fix.ownership.values import (
    ANY,
    JITTED,
    NOTHING,
    Definition,
    Donated,
    Held,
    Scope,
    Value,
    common,
    fresh,
    is_array,
    item,
    may_be_container,
    placed,
    union,
)
from tpulint.commands.fix.uses import Doubt, Use, WholeProject, declared_outside
from tpulint.source.bindings import assigned_value, bound_names
from tpulint.source.module import File
from tpulint.source.resolver import Library, Referent, Symbol
from tpulint.source.syntax import DEFINITIONS, last_name

_MOST_STEPS = 100_000
_METADATA = {"shape", "dtype", "size", "ndim", "nbytes", "sharding"}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Expressions(ABC):
    def __init__(self, project: WholeProject, scope: Scope) -> None:
        self.project, self.scope, self.heap = project, scope, Heap()
        self.donations: list[tuple[Value, str]] = []
        self._steps = 0

    @abstractmethod
    def call(self, node: ast.Call) -> Value: ...

    def at(self, node: ast.AST) -> str:
        return str(Use(node, self.scope.file))

    def value(self, node: ast.AST | None) -> Value:
        value = self._value(node)
        self.spend(1 + len(value))
        return value

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise Doubt("the code around the call is too long to follow")

    def _value(self, node: ast.AST | None) -> Value:
        match node:
            case None | ast.Constant():
                return NOTHING
            case ast.Name():
                return self.alive(self._lookup(node.id), node)
            case ast.Attribute():
                return self.attribute(self.value(node.value), node.attr)
            case ast.Subscript():
                return item(self.values([node.value, node.slice])[0], key_of(node.slice))
            case ast.Call():
                return self.call(node)
            case ast.Lambda():
                return self.definition(node)
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
                is_ordered = ast.Starred not in map(type, parts)
                return self._container([n if is_ordered else ANY for n in range(len(parts))], parts, node)
            case ast.Dict():
                return self._container(list(map(key_of, node.keys)), node.values, node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.BinOp():
                return self.arithmetic(node, *self.values([node.left, node.right]))
            case ast.NamedExpr():
                self.assign(node.target, value := self.value(node.value))
                return value
            case ast.IfExp():
                return union(self.values([node.test, node.body, node.orelse])[1:])
            case ast.Yield() | ast.YieldFrom():
                self.heap.keep(self.value(node.value), f"is yielded at {self.at(node)}")
                return self.heap.foreign(f"is sent in at {self.at(node)}")
        inside = union(self.values(each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)))
        return inside if isinstance(node, ast.BoolOp | ast.Starred | ast.Await) else fresh("array")

    def values(self, nodes: Iterable[ast.AST]) -> list[Value]:
        """Of operands, each of which has to outlive a donation in a later one."""
        found = [(node, self.value(node), len(self.donations)) for node in nodes]
        for node, value, since in found:
            for donated, where in self.donations[since:]:
                if common(value, donated):
                    self.alive(frozenset([Held(Donated(where))]), node)
        return [value for _, value, _ in found]

    def alive(self, value: Value, node: ast.AST) -> Value:
        if calls := sorted(held.origin.where for held in value if isinstance(held.origin, Donated)):
            raise Doubt(f"`{ast.unparse(node)}` at {self.at(node)} may read what the call at {calls[0]} donated")
        return value

    def attribute(self, owner: Value, name: str) -> Value:
        modules = {held: held.origin for held in owner if isinstance(held.origin, File | Library) and not held.place}
        members = [self.referents(self.project.members([each], [name]), name) for each in modules.values()]
        if name in _METADATA and not members:
            return NOTHING
        rest = item(owner.difference(modules), name)
        if any(isinstance(held.origin, Definition) and not held.place for held in owner):
            rest |= self.heap.foreign(f"comes from the class or function attribute `{name}`")
        return union([rest, *members])

    def referents(self, found: Sequence[Referent], name: str) -> Value:
        values = [self._symbol(each) if isinstance(each, Symbol) else frozenset([Held(each)]) for each in found]
        return union(values) if values else self.heap.foreign(f"comes from `{name}`, which tpulint cannot follow")

    def definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef) -> Value:
        if not isinstance(node, ast.ClassDef):
            for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
                self.heap.keep(self.value(default), f"is a default argument at {self.at(default)}")
        return frozenset([Held(Definition(node, self.scope.file, self.scope))])

    def arithmetic(self, node: ast.BinOp | ast.AugAssign, left: Value, right: Value) -> Value:
        """`+`, `|` and `*` also join and repeat lists and dicts."""
        joins = isinstance(node.op, ast.Add | ast.BitOr) and not (is_array(left) or is_array(right))
        if isinstance(node.op, ast.Mult) and may_be_container(left | right):
            left = right = left if may_be_container(left) else right
        elif not joins:
            return fresh("array")
        return fresh("container") | self.heap.pytree([(ANY, left), (ANY, right)], self.at(node))

    def assign(self, target: ast.AST, value: Value) -> None:
        match target:
            case ast.Name():
                self.bind(target.id, value, target)
            case ast.Starred():
                self.assign(target.value, placed(value, ANY))
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for index, part in enumerate(parts):
                    self.assign(part, item(value, ANY if ast.Starred in map(type, parts[: index + 1]) else index))
            case ast.Attribute() | ast.Subscript():
                self.heap.store(self.value(target.value), value, self.at(target))

    def bind(self, name: str, value: Value, node: ast.AST) -> None:
        if name in self.scope.shared:
            self.heap.keep(value, f"is in `{name}` at {self.at(node)}, which other code can read at any time")
        self.heap.variables[self.scope, name] = value

    def _lookup(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope and (scope, name) not in self.heap.variables and name not in scope.variables:
            scope = scope.parent
        file = self.scope.file
        if scope and (scope, name) in self.heap.variables:
            value = self.heap.variables[scope, name]
            if name in scope.shared and name in declared_outside(scope.node):
                return value | self.heap.foreign(f"comes from `{name}`, which other functions set")
            return value
        if scope and scope is not self.scope and scope.node is not file.tree:
            return self.heap.foreign(f"comes from `{name}`, a variable of an enclosing function")
        found = self.project.resolve(file, name)
        return self.referents(found or ([] if scope else [Library(f"builtins.{name}")]), name)

    def _symbol(self, symbol: Symbol) -> Value:
        if isinstance(symbol.statement, DEFINITIONS):
            return frozenset([Held(Definition(symbol.statement, symbol.file, None))])
        value = assigned_value(symbol.statement, symbol.name)
        if isinstance(value, ast.Constant) and value.value is not None:
            return NOTHING
        if isinstance(value, ast.Call) and last_name(value.func) == "jit":
            outer, self.scope = self.scope, Scope(symbol.file.tree, symbol.file, None, frozenset(), frozenset())
            jit, self.scope = self.value(value.func), outer
            if jit == {Held(Library("jax.jit"))}:
                return JITTED
        return self.heap.foreign(f"comes from the global `{symbol.name}` at {Use(symbol.statement, symbol.file)}")

    def _container(self, keys: Sequence[object], parts: Sequence[ast.expr], node: ast.AST) -> Value:
        return fresh("container") | self.heap.pytree(zip(keys, self.values(parts)), self.at(node))

    def _comprehension(self, node: _Comprehension) -> Value:
        outer, names = self.scope, frozenset(bound_names(each.target for each in node.generators))
        self.scope = Scope(node, outer.file, outer, names, outer.shared)
        source, results = self.value(node.generators[0].iter), []
        # Twice, which shows a donation that the next item reads, and an array that every item holds.
        for _ in range(2):
            for each in node.generators:
                self.assign(each.target, item(self.value(each.iter), ANY))
                self.values(each.ifs)
            results.append(self.value(node.value if isinstance(node, ast.DictComp) else node.elt))
        self.scope = outer
        is_one_each = len(node.generators) == 1 and bool(names & _roots(node))
        self.heap.note_repeats(
            results[0] - common(results[0], source if is_one_each else ()), results[1], self.at(node)
        )
        is_lazy = isinstance(node, ast.GeneratorExp)
        return fresh("container") | placed(union([*results, *[source] * is_lazy]), ANY)


def key_of(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else ANY


def _roots(node: _Comprehension) -> set[str]:
    element = node.value if isinstance(node, ast.DictComp) else node.elt
    return {each.id for each in ast.walk(element) if isinstance(each, ast.Name)}
