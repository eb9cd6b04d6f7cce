"""Runs every statement of a file, in order, as an import would."""

import __future__

import ast
import contextlib
from collections.abc import Sequence
from typing import Any

from tpulint.source.bindings import bound_names, imports_in
from tpulint.source.syntax import calls_in
from tpulint.worker.loading.scope import SEEDED, Scope
from tpulint.worker.loading.statements import Statement
from tpulint.worker.runtime.abstract import concretely
from tpulint.worker.runtime.standins import USER_IMPORTS
from tpulint.worker.runtime.surroundings import apply_environment, settle_flags


class FullRun:
    """One statement at a time, since each makes its arrays either abstract or concrete."""

    def __init__(self, scope: Scope) -> None:
        self._path, self._names, self._abstract = scope.path, scope.namespace, scope.abstract_scope
        postponed = any(each.dotted == "__future__.annotations" for each in imports_in(scope.body))
        self._flags = __future__.annotations.compiler_flag * postponed

    def run(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            if isinstance(node, ast.If):
                self.run(node.body if self._evaluate(node.test) else node.orelse)
            elif isinstance(node, ast.With):
                with contextlib.ExitStack() as stack:
                    for item in node.items:
                        self._enter(item, stack)
                    self.run(node.body)
            else:
                self._run_one(node)
                apply_environment()
                settle_flags()

    def _run_one(self, node: ast.stmt) -> None:
        statement = Statement(node)
        if statement.is_definition or statement.is_setting:
            with USER_IMPORTS.definitions(), concretely():
                self._execute(node)
        elif (
            isinstance(node, ast.Assign | ast.AnnAssign)
            and any(calls_in(node))
            and not SEEDED.search(ast.unparse(node))
        ):
            self._compute(node)
        else:
            self._abstract.build(lambda: self._execute(node))

    def _compute(self, node: ast.stmt) -> None:
        """`compute` may run it twice, and `x = f(x)` must start from the same `x`."""
        bound = bound_names([node])
        before = {name: self._names[name] for name in bound if name in self._names}

        def attempt() -> list[Any]:
            self._names.update(before)
            self._execute(node)
            return [self._names.get(name) for name in bound]

        self._abstract.compute(attempt)

    def _enter(self, item: ast.withitem, stack: contextlib.ExitStack) -> None:
        with concretely():
            value = stack.enter_context(self._evaluate(item.context_expr))
        if target := item.optional_vars:
            self._names["__entered__"] = value
            self._execute(ast.copy_location(ast.Assign([target], ast.Name("__entered__", ast.Load())), target))
            del self._names["__entered__"]

    def _evaluate(self, node: ast.expr) -> Any:
        with concretely():
            return eval(compile(ast.Expression(node), self._path, "eval", self._flags, True), self._names)

    def _execute(self, node: ast.stmt) -> None:
        module = ast.fix_missing_locations(ast.Module([node], []))
        exec(compile(module, self._path, "exec", self._flags, True), self._names)
