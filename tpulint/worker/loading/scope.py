"""A file or function whose statements run only when one of the names that they set is used.

Python looks a missing global up in `__builtins__`, and lets that be any dict. Ours runs the steps that the name
needs. So a model gets its constants, and the training loop and the download beside it never start.
"""

import __future__

import ast
import builtins
import contextlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from tpulint.worker.loading.script_jobs import JobReader
from tpulint.worker.loading.steps import Step, dotted, names_in, split_steps
from tpulint.worker.runtime.abstract import AbstractScope, concretely
from tpulint.worker.runtime.standins import StandIn, import_or_stand_in
from tpulint.worker.runtime.surroundings import apply_environment

_SEEDED = re.compile(r"random|rng|key|\binit", re.IGNORECASE)


_browsing = ContextVar("browsing", default=False)


@contextlib.contextmanager
def browsing() -> Iterator[None]:
    """While tpulint only looks for shapes, it leaves alone the steps that would download or wait."""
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
    """No step sets the name. As a KeyError, Python turns it into its usual NameError."""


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


class Scope:
    def __init__(
        self,
        body: Sequence[ast.stmt],
        path: str,
        workshop: AbstractScope,
        namespace: dict[str, Any],
        parent: "Scope | None" = None,
        arguments: Mapping[str, "tuple[Scope, ast.expr, int] | None"] | None = None,
    ) -> None:
        self.steps = split_steps(body)
        self.path, self.workshop, self.namespace, self.parent = path, workshop, namespace, parent
        self.arguments = arguments or {}
        """A function's parameters, each as an expression at a position of its caller; None if nothing is passed."""
        self.fallbacks: dict[str, Callable[[], Any]] = {}
        """Values for parameters whose argument is missing or cannot be evaluated."""
        self.position = len(self.steps)
        """Where the scope stands for the functions that it has defined: they see the steps before it."""
        self.setters: dict[str, list[int]] = defaultdict(list)
        for index, step in enumerate(self.steps):
            for name in step.binds | step.changes | step.lends:
                self.setters[name].append(index)
        self.hidden: set[str] = {*self.setters, *self.arguments, *(parent.hidden if parent else ())}
        self.reader = JobReader(self)
        futures = (node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
        postponed = any(alias.name == "annotations" for node in futures for alias in node.names)
        self._flags: int = parent._flags if parent else __future__.annotations.compiler_flag * postponed
        self._outcomes: dict[object, Any] = {}
        self._running: set[int] = set()

    def lookup(self, name: str, position: int | None = None) -> Any:
        """The value that `name` has just before the step at `position`."""
        position = self.position if position is None else position
        # A function that sets a global has set it for the calls that it makes itself.
        earlier = [
            index
            for index in self.setters.get(name, ())
            if index not in self._running and index < position + self._sets_global(index, name)
        ]
        changes: list[int] = []
        for index in reversed(earlier):
            step = self.steps[index]
            if name in step.lends and not self._borrowers(index, name):
                continue
            if not self.is_reached(index, position) or (step.is_block and self.reader.is_job(step.node, index)):
                continue
            if name not in step.binds:
                changes.append(index)
            elif self._sets_global(index, name):
                value = self._inside(index, name)
                break
            elif not self._is_carried(name, index) and name in (values := self.run(index)):
                value = values[name]
                break
        else:
            value = self._inherited(name)
        for index in reversed(changes):
            if name in self.steps[index].lends:
                for parameter in self._borrowers(index, name):
                    self._inside(index, parameter)
            else:
                self.run(index)
        if not self.parent and not self._running and earlier == self.setters.get(name):
            self.namespace[name] = value
        return value

    def _sets_global(self, index: int, name: str) -> bool:
        return isinstance(self.steps[index].node, ast.Expr) and name in self.steps[index].binds

    def _borrowers(self, index: int, name: str) -> list[str]:
        """The parameters through which the function that a step calls fills in this name's object."""
        inner = self.reader.entered(self.steps[index].node, index)
        return [
            parameter
            for parameter, source in (inner.arguments.items() if inner else ())
            if inner and source and dotted(source[1]) == name and parameter in inner.setters
            if not any(parameter in step.binds for step in inner.steps)
        ]

    def _inside(self, index: int, name: str) -> Any:
        """A name's value at the end of the function that a step calls. Only the statements that set it run."""
        inner = self.reader.entered(self.steps[index].node, index)
        if not inner:
            return self.lookup(name, index - 1)
        self._running.add(index)
        try:
            with self.at(index):
                return inner.lookup(name, len(inner.steps))
        finally:
            self._running.discard(index)

    def apply_settings(self, index: int, depth: int = 0) -> None:
        """Runs the step if it is a setting, or the settings in the function that it calls."""
        step = self.steps[index]
        with contextlib.suppress(Exception, SystemExit):
            inner = None if step.is_setting or depth > 2 else self.reader.entered(step.node, index)
            inside = range(len(inner.steps)) if inner and self.reader.calls_settings(step.node, index) else ()
            if (step.is_setting or inside) and self.is_reached(index):
                if step.is_setting:
                    self.run(index)
                    apply_environment()
                for position in inside:
                    assert inner
                    inner.apply_settings(position, depth + 1)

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
            value = source[0].evaluate(source[1], source[2])
        except Exception:
            if name not in self.fallbacks:
                raise
            value = None
        missing = value is None or isinstance(value, StandIn)
        return self.fallbacks[name]() if missing and name in self.fallbacks else value

    def constants(self) -> dict[str, int]:
        """The names that are set to a whole number."""
        assigned = ((step.binds, getattr(step.node, "value", None)) for step in self.steps if not step.in_block)
        literals = ((names, value.value) for names, value in assigned if isinstance(value, ast.Constant))
        return {name: value for names, value in literals for name in names if type(value) is int}

    def _is_carried(self, name: str, index: int) -> bool:
        """`state = train(state)` keeps the shapes of `state`, so the value before it will do."""
        step = self.steps[index]
        if step.is_definition or name not in names_in(step.node):
            return False
        return self.reader.trains(step.node, index) or (
            step.in_block and self.reader.calls_compiled_code(step.node, index)
        )

    def is_reached(self, index: int, given: int | None = None) -> bool:
        """Whether the step's conditions hold, apart from those that it shares with the step at `given`."""
        granted = self.steps[given].conditions if given is not None and given < len(self.steps) else ()
        for test, taken in (condition for condition in self.steps[index].conditions if condition not in granted):
            # A test is evaluated where its `if` stands, before any step of either branch.
            start = next(n for n, other in enumerate(self.steps) if any(test is t for t, _ in other.conditions))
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
                # A function that this step defines may use a name that is set further down.
                if position in self._running:
                    raise
                return self.lookup(name, len(self.steps))

        identity = {name: self.namespace.get(name) for name in ("__name__", "__file__", "__package__", "__spec__")}
        return identity | {"__builtins__": Names(resolve, self.hidden)}

    @contextlib.contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Stands at a step, inside the `with` blocks around it."""
        before, self.position = self.position, position
        try:
            with contextlib.ExitStack() as stack:
                for context in self.steps[position].contexts if position < len(self.steps) else ():
                    with concretely():
                        stack.enter_context(self._evaluate(context, position))
                yield
        finally:
            self.position = before

    def _evaluate(self, node: ast.expr, position: int) -> Any:
        code = compile(ast.fix_missing_locations(ast.Expression(node)), self.path, "eval", self._flags, True)
        return eval(code, self._globals(position))

    def evaluate(self, node: ast.expr, position: int) -> Any:
        with self.at(position):
            if self.reader.trains(node, position):
                result = self.reader.result_of(node, position)
                return result[0].evaluate(result[1], result[2])
            self._hold_back(node, position)
            return self.workshop.build(lambda: self._evaluate(node, position))

    def _hold_back(self, node: ast.AST, position: int) -> None:
        if _browsing.get() and not self.reader.trains(node, position) and self.reader.goes_outside(node, position):
            raise LookupError("it needs data that the script downloads or waits for")

    def run(self, index: int) -> dict[str, Any]:
        """Runs a step, once, and gives the names that it set."""
        if index not in self._outcomes and not self.steps[index].is_definition:
            self._hold_back(self.steps[index].node, index)
        values: dict[str, Any] = self._once(index, lambda: self._run(index))
        return values

    def _run(self, index: int) -> dict[str, Any]:
        step, node = self.steps[index], self.steps[index].node
        self._running.add(index)
        try:
            with self.at(index):
                if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and self.reader.trains(node, index):
                    return self._assign(step, self.evaluate(node.value, index), index)
                if step.is_definition or step.is_setting:
                    with concretely():
                        return self._execute(node, step, index)
                if step.changes or step.is_block or _SEEDED.search(ast.unparse(node)):
                    return self.workshop.build(lambda: self._execute(node, step, index))
                if any(isinstance(child, ast.Call) for child in ast.walk(node)):
                    return self.workshop.compute(lambda: self._execute(node, step, index))
                with self.workshop.entered():
                    return self._execute(node, step, index)
        finally:
            self._running.discard(index)

    def _assign(self, step: Step, value: Any, index: int) -> dict[str, Any]:
        targets = step.node.targets if isinstance(step.node, ast.Assign) else [step.node.target]  # type: ignore[attr-defined]
        node = ast.copy_location(ast.Assign(targets, ast.Name("__result__", ast.Load())), step.node)
        return self._execute(ast.fix_missing_locations(node), step, index, __result__=value)

    def _execute(self, node: ast.stmt, step: Step, index: int, **given: Any) -> dict[str, Any]:
        code = compile(ast.Module([node], []), self.path, "exec", self._flags, True)
        # Top-level definitions get the module's own globals, on which pickling, typing and `global` rely.
        shared = step.is_definition and not self.parent
        names = self.namespace if shared else self._globals(index) | given
        try:
            exec(code, names)
            return {name: names[name] for name in step.binds if name in names}
        finally:
            if shared:
                for name in step.binds:
                    if len(self.setters[name]) > 1:
                        names.pop(name, None)
