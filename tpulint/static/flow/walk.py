"""The state of a walk through the code, which every part of the interpreter shares."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tpulint.source.module import File
from tpulint.source.resolver import Resolver
from tpulint.source.syntax import dotted_name
from tpulint.static.flow.faults import Fault, Place
from tpulint.static.flow.loops import Cause, Loop, Pass, StepCall
from tpulint.static.flow.values import Birth, Data, Function, Scope, Value, Wrapped, as_data, within

Exit = Literal["", "continue", "break", "return", "raise"]


class Exhausted(Exception):
    """The walk has gone through too many statements, and must stop."""


@dataclass
class Results:
    """What the walks of one file add to."""

    faults: list[Fault] = field(default_factory=list)
    jitted: dict[ast.AST, Wrapped] = field(default_factory=dict)
    """By function, those that are jitted, to be walked as traced code."""
    entered: set[ast.AST] = field(default_factory=set)
    """Functions that were walked from a caller, and so need no walk of their own."""
    traced: set[ast.AST] = field(default_factory=set)
    """Those of them that were walked as compiled code."""
    operations: dict[ast.AugAssign, ast.BinOp] = field(default_factory=dict)
    nested: dict[ast.AST, Function] = field(default_factory=dict)
    """Inner functions, with the scope that they close over."""


class Call(NamedTuple):
    node: ast.expr | ast.stmt
    args: tuple[Value, ...] = ()
    keywords: Mapping[str, Value] = {}
    unpacked: bool = False
    """More arguments follow from a `*` or `**` of unknown size."""

    def get(self, position: int | None, *names: str) -> Value | None:
        if position is not None and position < len(self.args):
            return self.args[position]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def data(self, position: int | None, *names: str) -> Data:
        return as_data(self.get(position, *names))

    def written(self, position: int) -> ast.AST:
        """The expression of an argument, or else of the whole call."""
        args = getattr(self.node, "args", ())
        return args[position] if isinstance(args, list) and position < len(args) == len(self.args) else self.node

    @property
    def values(self) -> tuple[Value, ...]:
        return (*self.args, *self.keywords.values())


@dataclass
class Activation:
    """A frame of the walk's call stack."""

    function: Function | None
    limit: int
    """Once the walk has spent this much, calls from here are no longer followed."""
    passes: int = 0
    """How many loops were open when it was called."""
    returns: list[Value] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)


class Trace(NamedTuple):
    """The compiled region that the walk is in."""

    place: Place
    guards: int
    in_loop: bool = False
    in_branch: bool = False
    depth: int = 0
    """How many calls were open when it began."""


class Walk(ABC):
    def __init__(
        self, resolver: Resolver, modules: dict[File, Scope], results: Results, scope: Scope, allowance: int
    ) -> None:
        self.resolver, self.results, self.scope = resolver, results, scope
        self.modules = modules
        """The globals of each imported file, as far as they have been needed."""
        self.home = scope.module
        self.spent = 0
        """Statements walked so far, other than in the drafts of a deep nest."""
        self.walked = 0
        """All statements walked so far."""
        self.stack = [Activation(None, allowance)]
        self.passes: list[Pass] = []
        self.trace: Trace | None = None
        self.guards = 0
        """How many conditions of unknown outcome stand over the current statement."""
        self.skips = 0
        """Counts each `continue` and early `return`, which put the code after them under a condition."""
        self.compiled_loops = 0
        """Counts the compiled loops that likely run many steps, as opposed to a scan over a model's layers."""
        self.has_clock = False
        """A clock has been read, or a profiler started."""
        self.from_script = False
        """It began at the top of a script, so what it has not seen jitted runs eagerly."""

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def execute(self, body: Sequence[ast.stmt]) -> Exit: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def call(self, callee: Value, call: Call) -> Value: ...

    @abstractmethod
    def aside(self, scope: Scope) -> "Walk":
        """A new walk in `scope`, outside every loop, whose faults are dropped."""

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return Place(self.scope.module.path, node)

    @property
    def current(self) -> Pass | None:
        return self.passes[-1] if self.passes else None

    @property
    def loops(self) -> frozenset[Loop]:
        return frozenset(each.loop for each in self.passes)

    def always(self, during: Pass) -> bool:
        """Whether the current statement runs on every such pass."""
        return during.guards == self.guards and during in self.passes

    def pass_of(self, cause: Cause | None) -> Pass | None:
        """The innermost open pass with which `cause` changes."""
        return next((each for each in reversed(self.passes) if each.loop in cause.loops), None) if cause else None

    def birth(self, what: str, node: ast.expr | ast.stmt) -> Birth | None:
        """Under a condition, an object is likely being put into a cache."""
        if self.trace or not self.passes or not self.always(self.passes[-1]):
            return None
        return Birth(what, self.place(node), self.passes[-1])

    def read(self, node: ast.expr | ast.stmt, form: str, values: Iterable[Value]) -> None:
        """Notes a device-to-host sync: the host needs the content of `values`."""
        if self.trace or not self.passes:
            return
        for data in within(values):
            if data.step and (during := self._waiting_pass(data.step)):
                during.reads.append(Fault("read", self.place(node), form, data.step.name, data.step.place))
                return

    def _waiting_pass(self, step: StepCall) -> Pass | None:
        """A read of the last pass's result does not starve the device if the next step is already queued."""
        for during in self.passes:
            if during is step.during or (during.loop is step.during.loop and not during.has_step):
                return during if self.always(during) else None
        return None

    def on_host(self) -> None:
        """Notes something that compiled code would not do, which shows that the open loops run eagerly."""
        if not self.trace:
            for during in self.passes:
                during.on_host = True

    def note_inner_step(self) -> None:
        """Marks the loops around the one that runs a step, such as an epoch loop, as passing once in many steps."""
        if self.passes and not self.passes[-1].loop.sweep:
            for during in self.passes[:-1]:
                during.has_inner_steps = True

    def on_device(self) -> None:
        for during in self.passes:
            during.uses_device = True

    @contextmanager
    def guarded(self, when: bool = True) -> Iterator[None]:
        before = self.guards
        self.guards += when
        try:
            yield
        finally:
            self.guards = before

    @contextmanager
    def tracing(self, trace: Trace) -> Iterator[None]:
        before, self.trace = self.trace, trace
        try:
            yield
        finally:
            self.trace = before

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        before, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = before


def spelled(node: ast.AST) -> str:
    """A short name for an expression, the same wherever it is written alike."""
    return dotted_name(node, ast.unparse)
