"""A file or function whose statements run only when one of the names that they set is used.

Python looks a missing global up in `__builtins__`, and lets that be any dict. Ours runs the statements that the name
needs. So a model gets its constants, and the training loop and the download beside it never start.
"""

import __future__

import ast
import builtins
import contextlib
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from tpulint.source.bindings import imports_in
from tpulint.source.syntax import calls_in, dotted_name, names_in, words_in
from tpulint.worker.loading import script_jobs as jobs
from tpulint.worker.loading.keras_models import current_policy, policy_kept, policy_set_to
from tpulint.worker.loading.references import StaticScope
from tpulint.worker.loading.statements import POLICY_SETTERS, Statement
from tpulint.worker.runtime.abstract import AbstractScope, concretely
from tpulint.worker.runtime.standins import StandIn, import_or_stand_in
from tpulint.worker.runtime.surroundings import apply_environment

SCOPE_ATTRIBUTE = "__tpulint_scope__"
SEEDED = re.compile(r"random|rng|key|\binit", re.IGNORECASE)


_browsing = ContextVar("browsing", default=False)


@contextlib.contextmanager
def browsing() -> Iterator[None]:
    """Inside it, a statement that would download or wait raises instead, since only shapes are wanted."""
    token, wait = _browsing.set(True), threading.Condition.wait

    def wait_unless_forever(condition: threading.Condition, timeout: float | None = None) -> bool:
        if timeout is None and threading.active_count() == 1:
            raise LookupError("it waits for a thread that only the whole script starts")
        return wait(condition, timeout)

    threading.Condition.wait = wait_unless_forever  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        threading.Condition.wait = wait  # type: ignore[method-assign]
        _browsing.reset(token)


class Unbound(KeyError):
    """No statement sets the name. As a KeyError, Python turns it into its usual NameError."""


class Names(dict[str, Any]):
    """A `__builtins__` that asks `resolve` for the names that it hides or lacks. `hidden=None` hides them all."""

    def __init__(self, resolve: Callable[[str], Any], hidden: Collection[str] | None) -> None:
        super().__init__(
            (name, value)
            for name, value in vars(builtins).items()
            if name.startswith("__") or (hidden is not None and name not in hidden)
        )
        self["__import__"] = import_or_stand_in
        self._resolve = resolve

    def __missing__(self, name: str) -> Any:
        try:
            return self._resolve(name)
        except Unbound:
            return vars(builtins)[name]
        except KeyError as error:
            raise LookupError(f"KeyError: {error}").with_traceback(error.__traceback__) from None


@dataclass(eq=False, repr=False, kw_only=True)
class Scope(StaticScope):
    """Runs a body's statements lazily, as their names are looked up."""

    abstract_scope: AbstractScope
    namespace: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fallbacks: dict[str, Callable[[], Any]] = {}
        """Values for parameters whose argument is missing or cannot be evaluated."""
        self.position = self.end
        """The current statement. Functions that the scope has defined see the names that are set before it."""
        postponed = any(each.dotted == "__future__.annotations" for each in imports_in(self.body))
        self._flags: int = self.parent._flags if self.parent else __future__.annotations.compiler_flag * postponed
        self._outcomes: dict[object, Any] = {}
        self._running: set[int] = set()
        self._policies: dict[int, tuple[Any, Any]] = {}
        """By the position of each setting that changed Keras's dtype policy, the policy before and after it."""

    def lookup(self, name: str, position: int | None = None) -> Any:
        """The value that `name` has just before the statement at `position`."""
        position = self.position if position is None else position
        # A function that sets a global has set it for the calls that it makes itself.
        earlier = [
            index
            for index in self.setters.get(name, ())
            if index not in self._running and index < position + self._sets_global(index, name)
        ]
        changes: list[int] = []
        for index in reversed(earlier):
            statement = self.statements[index]
            if name in statement.lends and not self._mutating_parameters(index, name):
                continue
            if not self.is_reached(index, position) or (
                statement.is_block and jobs.is_job(self, statement.node, index)
            ):
                continue
            if name not in statement.binds:
                changes.append(index)
            elif self._sets_global(index, name):
                value = self._lookup_in_callee(index, name)
                break
            elif not self._is_carried(name, index) and name in (values := self.run(index)):
                value = values[name]
                break
        else:
            value = self._inherited(name)
        for index in reversed(changes):
            if name in self.statements[index].lends:
                for parameter in self._mutating_parameters(index, name):
                    self._lookup_in_callee(index, parameter)
            else:
                self.run(index)
        if not self.parent and not self._running and earlier == self.setters.get(name):
            self.namespace[name] = value
        return value

    def _sets_global(self, index: int, name: str) -> bool:
        return isinstance(self.statements[index].node, ast.Expr) and name in self.statements[index].binds

    def _called_for_effects(self, index: int) -> "Scope | None":
        """The body of the function that a bare call, such as `setup(config)`, runs."""
        node = self.statements[index].node
        return jobs.entered(self, node.value, index) if isinstance(node, ast.Expr) else None

    def _mutating_parameters(self, index: int, name: str) -> list[str]:
        """The parameters through which the function that a statement calls mutates this name's object."""
        inner = self._called_for_effects(index)
        return [
            parameter
            for parameter, source in (inner.arguments.items() if inner else ())
            if inner and source and dotted_name(source.node) == name and parameter in inner.setters
            if not any(parameter in statement.binds for statement in inner.statements)
        ]

    def _lookup_in_callee(self, index: int, name: str) -> Any:
        """A name's value at the end of the function that a statement calls. Only the statements that set it run."""
        inner = self._called_for_effects(index)
        if not inner:
            return self.lookup(name, index - 1)
        with self._running_at(index):
            return inner.lookup(name, inner.end)

    def apply_settings(self, index: int, depth: int = 0) -> None:
        """Runs the statement if it is a setting, or the settings in the function that it calls."""
        statement, policy = self.statements[index], current_policy()
        with contextlib.suppress(Exception, SystemExit):
            inner = None if statement.is_setting or depth > 2 else self._called_for_effects(index)
            inside = (
                range(inner.end) if inner and jobs.called_words(self, statement.node, index) & jobs.SETTINGS else ()
            )
            if (statement.is_setting or inside) and self.is_reached(index):
                if statement.is_setting:
                    self.run(index)
                    apply_environment()
                for position in inside:
                    assert inner
                    inner.apply_settings(position, depth + 1)
        if current_policy() is not policy:
            self._policies[index] = policy, current_policy()

    def policy_at(self, position: int) -> Any:
        """The Keras policy that a function has set by this statement, or None. The policy in force stays as it is."""
        earlier = [n for n in range(position) if words_in(self.statements[n].node) & POLICY_SETTERS and self.parent]
        with policy_kept():
            for index in earlier:
                self.apply_settings(index)
        return next((self._policies[index][1] for index in reversed(earlier) if index in self._policies), None)

    def _inherited(self, name: str) -> Any:
        if name in self.arguments:
            return self._once(name, lambda: self._argument(name))
        if self.parent:
            return self.parent.lookup(name)
        if name in self.namespace:
            return self.namespace[name]
        raise Unbound(name)

    def _argument(self, name: str) -> Any:
        source = self.arguments[name]
        try:
            if source is None:
                raise LookupError(f"nothing says what is passed as {name!r}")
            value = source.scope.evaluate(source.node, source.position)
        except Exception:
            if name not in self.fallbacks:
                raise
            value = None
        missing = value is None or isinstance(value, StandIn)
        return self.fallbacks[name]() if missing and name in self.fallbacks else value

    def constants(self) -> dict[str, int]:
        """The names that are set to a whole number."""
        assigned = ((each.binds, getattr(each.node, "value", None)) for each in self.statements if not each.in_block)
        literals = ((names, value.value) for names, value in assigned if isinstance(value, ast.Constant))
        return {name: value for names, value in literals for name in names if type(value) is int}

    def _is_carried(self, name: str, index: int) -> bool:
        """`state = train(state)` keeps the shapes of `state`, so the value before it will do."""
        statement = self.statements[index]
        if statement.is_definition or name not in names_in(statement.node):
            return False
        return jobs.trains(self, statement.node, index) or (
            statement.in_block and jobs.calls_compiled_code(self, statement.node, index)
        )

    def is_reached(self, index: int, given: int | None = None) -> bool:
        """Whether the statement's conditions hold, apart from those that it shares with the statement at `given`."""
        granted = self.statements[given].conditions if given is not None and given < self.end else ()
        for test, taken in (condition for condition in self.statements[index].conditions if condition not in granted):
            # A test is evaluated where its `if` stands, before any statement of either branch.
            start = next(n for n, other in enumerate(self.statements) if any(test is t for t, _ in other.conditions))
            if self._once(test, lambda test=test, start=start: bool(self.evaluate(test, start))) != taken:  # type: ignore[misc]
                return False
        return True

    def _once(self, key: object, compute: Callable[[], Any]) -> Any:
        if key not in self._outcomes:
            try:
                self._outcomes[key] = compute(), None
            except (Exception, SystemExit) as error:
                self._outcomes[key] = None, (error, error.__traceback__)
        value, failure = self._outcomes[key]
        if failure:
            raise failure[0].with_traceback(failure[1])
        return value

    def _globals(self, position: int) -> dict[str, Any]:
        def resolve(name: str) -> Any:
            try:
                return self.lookup(name, position)
            except Unbound:
                # A function that this statement defines may use a name that is set further down.
                if position in self._running:
                    raise
                return self.lookup(name, self.end)

        identity = {name: self.namespace.get(name) for name in ("__name__", "__file__", "__package__", "__spec__")}
        return identity | {"__builtins__": Names(resolve, self.hidden)}

    @contextlib.contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Makes this the current position, and enters the `with` blocks around it, such as a mesh's."""
        before, self.position = self.position, position
        try:
            with contextlib.ExitStack() as stack:
                # Settings run first, but a Keras layer keeps the policy that was in force at its own line.
                if later := [index for index in self._policies if index > position]:
                    stack.enter_context(policy_set_to(self._policies[min(later)][0]))
                for context in self.statements[position].contexts if position < self.end else ():
                    with concretely():
                        stack.enter_context(self._evaluate(context, position))
                yield
        finally:
            self.position = before

    def _evaluate(self, node: ast.AST, position: int) -> Any:
        assert isinstance(node, ast.expr)
        code = compile(ast.fix_missing_locations(ast.Expression(node)), self.path, "eval", self._flags, True)
        return eval(code, self._globals(position))

    def evaluate(self, node: ast.AST, position: int) -> Any:
        with self.at(position):
            if jobs.trains(self, node, position) and (inner := jobs.entered(self, node, position)):
                return inner._result()
            self._refuse_downloads(node, position)
            return self.abstract_scope.build(lambda: self._evaluate(node, position))

    def _result(self) -> Any:
        """What a training function returns, without running its loop."""
        for index, statement in reversed(list(enumerate(self.statements))):
            if isinstance(statement.node, ast.Return) and statement.node.value:
                return self.evaluate(statement.node.value, index)
        return None

    def _refuse_downloads(self, node: ast.AST, position: int) -> None:
        if _browsing.get() and not jobs.trains(self, node, position) and jobs.goes_outside(self, node, position):
            raise LookupError("it needs data that the script downloads or waits for")

    def run(self, index: int) -> dict[str, Any]:
        if index not in self._outcomes and not self.statements[index].is_definition:
            self._refuse_downloads(self.statements[index].node, index)
        values: dict[str, Any] = self._once(index, lambda: self._run(index))
        return values

    def _run(self, index: int) -> dict[str, Any]:
        statement, node = self.statements[index], self.statements[index].node
        with self._running_at(index):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and jobs.trains(self, node, index):
                return self._assign(statement, self.evaluate(node.value, index), index)
            if statement.is_definition or statement.is_setting:
                with concretely():
                    return self._execute(node, statement, index)
            if statement.changes or statement.is_block or SEEDED.search(ast.unparse(node)):
                return self.abstract_scope.build(lambda: self._execute(node, statement, index))
            if any(calls_in(node)):
                return self.abstract_scope.compute(lambda: self._execute(node, statement, index))
            with self.abstract_scope.entered():
                return self._execute(node, statement, index)

    @contextlib.contextmanager
    def _running_at(self, index: int) -> Iterator[None]:
        """Meanwhile a lookup passes over the statement, so that `x = x + 1` gets the earlier `x`."""
        self._running.add(index)
        try:
            with self.at(index):
                yield
        finally:
            self._running.discard(index)

    def _assign(self, statement: Statement, value: Any, index: int) -> dict[str, Any]:
        targets = statement.node.targets if isinstance(statement.node, ast.Assign) else [statement.node.target]  # type: ignore[attr-defined]
        node = ast.copy_location(ast.Assign(targets, ast.Name("__result__", ast.Load())), statement.node)
        return self._execute(ast.fix_missing_locations(node), statement, index, __result__=value)

    def _execute(self, node: ast.stmt, statement: Statement, index: int, **given: Any) -> dict[str, Any]:
        code = compile(ast.Module([node], []), self.path, "exec", self._flags, True)
        # Top-level definitions get the module's own globals, on which pickling, typing and `global` rely.
        shared = statement.is_definition and not self.parent
        names = self.namespace if shared else self._globals(index) | given
        try:
            exec(code, names)
            return {name: names[name] for name in statement.binds if name in names}
        finally:
            if shared:
                for name in statement.binds:
                    if len(self.setters[name]) > 1:
                        names.pop(name, None)


def scope_of(value: Any) -> Scope | None:
    """The scope of a project's module, or of the module that defines a function or class."""
    if not isinstance(value, ModuleType):
        home = getattr(value, "__module__", None)
        value = sys.modules.get(home) if isinstance(home, str) else None
    return vars(value).get(SCOPE_ATTRIBUTE) if value else None
