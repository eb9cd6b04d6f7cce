"""The abstract interpreter: dispatches each statement and expression to its handler."""

import ast
from collections.abc import Sequence

from tpulint.static.flow import calls, expressions, statements
from tpulint.static.flow.values import UNKNOWN, Scope, Value
from tpulint.static.flow.walk import Call, Exhausted, Exit, Results, Walk

_ASIDE_ALLOWANCE = 300
_MOST_STATEMENTS = 200_000


class Interpreter(Walk):
    def evaluate(self, node: ast.expr) -> Value:
        handler = expressions.HANDLERS.get(type(node))
        return handler(self, node) if handler else UNKNOWN

    def execute(self, body: Sequence[ast.stmt]) -> Exit:
        self.spent += len(body)
        self.walked += len(body)
        if self.walked > _MOST_STATEMENTS:
            raise Exhausted
        for statement in body:
            handler = statements.HANDLERS.get(type(statement))
            if handler and (leaves := handler(self, statement)):
                return leaves
        return ""

    def assign(self, target: ast.expr, value: Value) -> None:
        statements.assign(self, target, value)

    def call(self, callee: Value, call: Call) -> Value:
        return calls.call_value(self, callee, call)

    def aside(self, scope: Scope) -> Walk:
        return Interpreter(self.resolver, self.modules, Results(), scope, _ASIDE_ALLOWANCE)
