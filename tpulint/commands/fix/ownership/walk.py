"""Runs a function or a module on what its variables may hold, through every branch and a few rounds of each loop."""

import ast
import functools
from collections.abc import Iterable, Mapping, Sequence

from tpulint.commands.fix.ownership.calls import Calls
from tpulint.commands.fix.ownership.heap import Variables, merged
from tpulint.commands.fix.ownership.values import ANY, NOTHING, Definition, Donated, Scope, Value, is_array, item, union
from tpulint.commands.fix.uses import Doubt, WholeProject, declared_outside, reads, variables
from tpulint.source.bindings import imports_in
from tpulint.source.module import File
from tpulint.source.syntax import DEFINITIONS, Function, last_name, names_in, own_nodes

FROM_CALLER = "belongs to the caller"
_ROUNDS = 3
_MOST_DEPTH = 8
_VARIABLES_A_STEP = 50


def scope_of(node: Function | ast.Module, file: File, parent: Scope | None) -> Scope:
    return Scope(node, file, parent, *_own_and_shared(node))


@functools.lru_cache(256)
def _own_and_shared(node: Function | ast.Module) -> tuple[frozenset[str], frozenset[str]]:
    own, shared = variables(node), declared_outside(node)
    for inner in own_nodes(ast.iter_child_nodes(node), comprehensions=True):
        if isinstance(inner, (*DEFINITIONS, ast.Lambda)) and getattr(inner, "name", "") != "tpulint_targets":
            shared |= {name for name in own & names_in(inner) if any(reads(name, ast.Expr(inner)))}  # type: ignore[arg-type]
    if isinstance(node, ast.Module):
        # A global that nothing reads, such as `best = state`, is there for a session or an importer.
        shared |= own - names_in(node) - {"_"}
    return frozenset(own), frozenset(shared)


class Walk(Calls):
    def __init__(
        self, project: WholeProject, node: Function | ast.Module, file: File, sites: Mapping[ast.Call, list[ast.expr]]
    ) -> None:
        enclosing = None
        for outer in reversed([each for each in file.around(node) if isinstance(each, Function)]):
            enclosing = scope_of(outer, file, enclosing)
        super().__init__(project, scope_of(node, file, enclosing), sites)
        self._entry = node
        self._stack: list[ast.AST] = [node]
        self._returns: list[tuple[Value, Variables]] = []
        self._breaks: list[Variables] = []
        self._continues: list[Variables] = []
        self._raises: list[list[Variables]] = []

    def run(self) -> None:
        """Raises `Doubt` unless every donation on the way is harmless."""
        if not isinstance(self._entry, ast.Module):
            self._body(self._entry, {})
            return
        self._block(self._entry.body)
        for (scope, name), value in self.heap.variables.items():
            if scope is self.scope and any(isinstance(held.origin, Donated) for held in value):
                for use in self.project.imported_uses(name, scope.file):
                    if use.file is not scope.file:
                        raise Doubt(f"`{name}` is read at {use}, and may have been donated by then")

    def result_of(self, function: Function, home: Definition, given: Mapping[str, Value]) -> Value | None:
        if function in self._stack or len(self._stack) > _MOST_DEPTH:
            return None
        outer, returns = self.scope, self._returns
        self.scope, self._returns = scope_of(function, home.file, home.closure), []
        self._stack.append(function)
        result = self._body(function, given)
        self._stack.pop()
        self.heap.variables = {key: value for key, value in self.heap.variables.items() if key[0] is not self.scope}
        self.scope, self._returns = outer, returns
        return result

    def may_raise(self) -> None:
        self.spend(len(self.heap.variables) * (1 + len(self._raises)) // _VARIABLES_A_STEP)
        for caught in self._raises:
            caught.append(dict(self.heap.variables))

    def _body(self, function: Function, given: Mapping[str, Value]) -> Value:
        for each in ast.iter_child_nodes(function.args):
            if isinstance(each, ast.arg):
                value = given.get(each.arg)
                self.bind(each.arg, self.heap.foreign(FROM_CALLER) if value is None else value, each)
        if isinstance(function, ast.Lambda):
            return self.value(function.body)
        self._join([self._branch(function.body, self.heap.variables), *(then for _, then in self._returns)])
        return union(value for value, _ in self._returns)

    def _block(self, body: Sequence[ast.stmt]) -> bool:
        """Whether its end can be reached."""
        for statement in body:
            self.may_raise()
            if not self._statement(statement):
                return False
        return True

    def _branch(self, body: Sequence[ast.stmt], start: Variables | None) -> Variables | None:
        if start is None:
            return None
        self.heap.variables = dict(start)
        return self.heap.variables if self._block(body) else None

    def _join(self, ends: Iterable[Variables | None]) -> bool:
        if (joined := merged(ends)) is not None:
            self.heap.variables = joined
        return joined is not None

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                value = self.value(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assign(target, value)
            case ast.AugAssign():
                old, added = self.values([node.target, node.value])
                if not is_array(result := self.arithmetic(node, old, added)):
                    self.heap.store(old, added, self.at(node))
                self.assign(node.target, result)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.bind(node.name, self.definition(node), node)
            case ast.Import() | ast.ImportFrom():
                for each in imports_in([node], self.scope.file.path):
                    self.bind(each.name, self.referents(self.project.follow(each), each.name), node)
            case ast.If():
                self.value(node.test)
                start = self.heap.variables
                return self._join([self._branch(node.body, start), self._branch(node.orelse, start)])
            case ast.Match():
                return self._match(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node)
            case ast.Try() | ast.TryStar():
                return self._try(node)
            case ast.With() | ast.AsyncWith():
                return self._with(node)
            case ast.Return():
                self._returns.append((self.value(node.value), dict(self.heap.variables)))
                return False
            case ast.Break() | ast.Continue():
                (self._breaks if isinstance(node, ast.Break) else self._continues).append(dict(self.heap.variables))
                return False
            case ast.Delete():
                for target in node.targets:
                    self.assign(target, NOTHING)
            case ast.Raise() | ast.Expr() | ast.Assert():
                self.values(ast.iter_child_nodes(node))
        return not isinstance(node, ast.Raise)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> bool:
        outer, self._breaks = (self._breaks, self._continues), []
        # As a variable, so that a donation in the body reaches the items still to come.
        items = self.scope, f"items of line {node.lineno}"
        if not isinstance(node, ast.While):
            self.heap.variables[items] = self.value(node.iter)
        ends: list[Variables | None] = []
        for _ in range(_ROUNDS):
            self._continues = []
            if isinstance(node, ast.While):
                self.value(node.test)
            ends.append(dict(self.heap.variables))
            if not isinstance(node, ast.While):
                self.assign(node.target, item(self.alive(self.heap.variables[items], node.iter), ANY))
            if not self._join([self._branch(node.body, self.heap.variables), *self._continues]):
                break
        breaks, (self._breaks, self._continues) = self._breaks, outer
        return self._join([self._branch(node.orelse, merged(ends)), *breaks])

    def _guarded(self, body: Sequence[ast.stmt]) -> tuple[Variables | None, Variables | None]:
        """The variables at its end, and wherever it may raise."""
        self._raises.append([])
        end = self._branch(body, self.heap.variables)
        return end, merged(self._raises.pop())

    def _try(self, node: ast.Try | ast.TryStar) -> bool:
        self._raises.append([])
        end, raised = self._guarded(node.body)
        ends = [self._branch(node.orelse, end), *(self._branch(handler.body, raised) for handler in node.handlers)]
        anywhere = merged([*self._raises.pop(), *ends])
        self._branch(node.finalbody, anywhere if node.finalbody else None)
        return self._join([self._branch(node.finalbody, merged(ends))])

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        for each in node.items:
            self.heap.keep(self.value(each.context_expr), f"is held by the `with` at {self.at(node)}")
            if each.optional_vars:
                self.assign(each.optional_vars, self.heap.foreign(f"comes from the `with` at {self.at(node)}"))
        names = {last_name(getattr(each.context_expr, "func", each.context_expr)) for each in node.items}
        return (
            self._block(node.body) if names.isdisjoint(("suppress", "raises")) else self._join(self._guarded(node.body))
        )

    def _match(self, node: ast.Match) -> bool:
        subject = item(whole := self.value(node.subject), ANY) | whole
        for pattern in (each for case in node.cases for each in ast.walk(case.pattern)):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                self.bind(name, subject, pattern)
        self.values(case.guard for case in node.cases if case.guard)
        start = self.heap.variables
        return self._join([start, *(self._branch(case.body, start) for case in node.cases)])
