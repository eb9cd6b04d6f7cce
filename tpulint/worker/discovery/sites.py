"""A call in the project's source, whose callee and arguments can be evaluated without running the code around it."""

import ast
import contextlib
import inspect
import itertools
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from tpulint.ir.program import Frame
from tpulint.source.survey import GRADIENTS, MATMULS, WRAPPERS
from tpulint.source.syntax import IMPORTS, calls_in, dotted_name, frame_of, own_nodes, words_in
from tpulint.worker.loading.scope import Scope, browsing
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.runtime.standins import StandIn
from tpulint.worker.tracing.frameworks import framework_of, library
from tpulint.worker.tracing.tracer import CAUGHT

_TRANSFORMS = WRAPPERS | GRADIENTS | {"vmap", "filter_vmap", "shard_map"}
_MATMULS = MATMULS | {"serial"}


class Unknown(NamedTuple):
    """An argument that could not be evaluated, such as a batch from a data set."""

    error: BaseException


class CallSite(NamedTuple):
    scope: Scope
    call: ast.Call
    position: int

    @property
    def frame(self) -> Frame:
        return frame_of(self.scope.path, self.call)

    def location(self, home: Scope) -> str:
        """Its file and line, relative to the file that is being linted."""
        cell, line = self.scope.resolver.file(self.scope.path).source.in_cell(self.call.lineno)
        return f"{os.path.relpath(self.scope.path, os.path.dirname(home.path))}:{f'cell {cell}:' if cell else ''}{line}"

    def value(self, node: ast.expr) -> Any:
        try:
            with browsing():
                value = self.scope.evaluate(node, self.position)
        except CAUGHT as error:
            return Unknown(error)
        return Unknown(ModuleNotFoundError(repr(value))) if isinstance(value, StandIn) else value

    def arguments(self) -> tuple[list[tuple[Any, ast.expr | None]], dict[str, tuple[Any, ast.expr | None]]]:
        """Each value with its source, which one that was unpacked from `*` or `**` lacks."""
        args: list[tuple[Any, ast.expr | None]] = []
        for node in self.call.args:
            if not isinstance(node, ast.Starred):
                args.append((self.value(node), node))
            elif type(values := self.value(node.value)) in (tuple, list):
                args += [(value, None) for value in values]
            else:
                break
        kwargs: dict[str, tuple[Any, ast.expr | None]] = {}
        for keyword in self.call.keywords:
            value = self.value(keyword.value)
            if keyword.arg:
                kwargs[keyword.arg] = value, keyword.value
            elif hasattr(value, "keys"):
                kwargs |= {name: (value[name], None) for name in value.keys()}  # noqa: SIM118
        return args, kwargs

    def defined(self, node: ast.AST) -> Any:
        return defined_value(self.scope, node, self.position)

    def leads_to_model(self, node: ast.AST, *, or_matmul: bool = False) -> bool:
        """Whether the source behind an expression builds a module or transforms a function. Runs no code."""
        for scope, code, position in self.scope.reach(node, self.position):
            if isinstance(code, IMPORTS):
                continue
            words = words_in(code)
            if words & _TRANSFORMS or (or_matmul and words & _MATMULS):
                return True
            for child in ast.walk(code):
                if or_matmul and isinstance(child, ast.MatMult):
                    return True
                if isinstance(child, ast.Name | ast.Attribute):
                    value = defined_value(scope, child, position)
                    if framework_of(value) or framework_of(type(value)) or (is_jitted(value) and definition_of(value)):
                        return True
                    if makes_keras_model(value):
                        return True
        return False

    def may_make_keras_model(self) -> bool:
        """From the source alone, since any other call may load data or train."""
        if not library("keras"):
            return False
        function = self.scope.callee_of(self.call, self.position)
        reached = function.scope.reach(function.node, function.scope.end, through_values=False) if function else ()
        inner = (defined_value(scope, call.func, scope.end) for scope, code, _ in reached for call in calls_in(code))
        return any(
            makes_keras_model(maker) or (inspect.isclass(maker) and issubclass(maker, library("keras").Model))
            for maker in itertools.chain([self.defined(self.call.func)], inner)
        )


def makes_keras_model(value: Any) -> bool:
    """Whether it is one of Keras's functions that return a model, such as `keras.applications.ResNet50`."""
    if not inspect.isfunction(value) or not value.__module__.startswith("keras."):
        return False
    return value.__name__ == "clone_model" or (".applications." in value.__module__ and value.__name__[0].isupper())


def is_jitted(value: Any) -> bool:
    return (
        not inspect.isclass(value)
        and not isinstance(value, StandIn)
        and callable(getattr(value, "lower", None))
        and callable(value)
    )


def defined_value(scope: Scope, node: ast.AST, position: int) -> Any:
    """The value of a dotted name that an import, a `def` or a `class` has set; else None."""
    name, *attributes = dotted_name(node).split(".")
    origin = next(iter(scope.origins(name, position)), None)
    value = None
    if origin and isinstance(origin.node, ast.stmt) and origin.scope.statements[origin.position].is_definition:
        with contextlib.suppress(*CAUGHT):
            value = scope.lookup(name, position)
    elif not origin:
        value = scope.namespace.get(name)
    for attribute in attributes:
        value = vars(value).get(attribute) if isinstance(value, ModuleType) else None
    return value


def sites_in(scope: Scope) -> Iterator[CallSite]:
    """The calls that the scope's own statements make, in the order of the source."""
    for position, statement in enumerate(scope.statements):
        if not statement.is_definition and not statement.is_block:
            yield from (
                CallSite(scope, node, position) for node in own_nodes([statement.node]) if isinstance(node, ast.Call)
            )
