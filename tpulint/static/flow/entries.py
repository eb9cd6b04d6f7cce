"""Chooses where to start walking a file: its script, the functions that no walk reached, and what it jits."""

import ast
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from tpulint.source.module import File
from tpulint.source.resolver import Resolver
from tpulint.static.flow.calls import construct
from tpulint.static.flow.datasets import in_worker
from tpulint.static.flow.faults import Fault
from tpulint.static.flow.interpreter import Interpreter
from tpulint.static.flow.jitted import trace_alone
from tpulint.static.flow.loaders import COLLATOR, PER_EXAMPLE_METHODS
from tpulint.static.flow.names import bound, foreign_bases, lookup, members
from tpulint.static.flow.values import Class, Data, Function, Instance, Scope, Value, Wrapped, constant, innermost
from tpulint.static.flow.variables import Variables
from tpulint.static.flow.walk import Call, Exhausted, Results, Walk

_SCRIPT_ALLOWANCE, _FUNCTION_ALLOWANCE = 12_000, 1_500
_COMPILES = re.compile(r"jit\b|pmap\b|scan\b|_loop\(|lax\.map\b|DataLoader\(")
_LOOPS = re.compile(r"for [\w, ()*]+ in |while ")
_TEST_FILE = re.compile(r"test_.*|.*_test\.\w+")
_TEST = re.compile(r"test|.*Test")
_DATASETS = re.compile("torch|grain")
_LOADER_LIBRARIES = ("torch.utils.data", "grain")


@dataclass
class Analysis:
    faults: list[Fault] = field(default_factory=list)
    unfinished: list[tuple[ast.stmt | ast.expr | None, Exception]] = field(default_factory=list)
    """The walks that stopped short, each with the function that it began at."""


def analyse(resolver: Resolver, module: File) -> Analysis:
    if not any(words.search(module.source.text) for words in (_COMPILES, _LOOPS, _DATASETS)):
        return Analysis()
    return _Entries(resolver, module).run()


class _Entries:
    def __init__(self, resolver: Resolver, module: File) -> None:
        self._resolver, self._module = resolver, module
        self._imported: dict[File, Scope] = {}
        self._scope = Scope(module, names=Variables({"__name__": constant("__main__")}))
        self._results = Results()
        self._analysis = Analysis(self._results.faults)
        self._has_tests = bool(_TEST_FILE.fullmatch(os.path.basename(module.path)))

    def run(self) -> Analysis:
        body = self._module.tree.body
        self._start(None, lambda walk: walk.execute(body), script=True)
        for node in self._definitions(body):
            self._start(node, partial(self._definition, node=node))
        done: set[ast.AST] = set()
        while waiting := [(node, each) for node, each in self._results.nested.items() if node not in done]:
            for inner, function in waiting:
                done.add(inner)
                if function.scope.module is self._module and inner not in self._results.jitted:
                    self._start(function.node, partial(self._function, value=function))
        for inner, jit in list(self._results.jitted.items()):
            if jit.place and jit.place.path == self._module.path and inner not in self._results.traced:
                self._start(jit.place.node, partial(trace_alone, jit=jit))
        return self._analysis

    def _start(self, node: ast.stmt | ast.expr | None, work: Callable[[Walk], object], script: bool = False) -> None:
        allowance = _SCRIPT_ALLOWANCE if script else _FUNCTION_ALLOWANCE
        walk = Interpreter(self._resolver, self._imported, self._results, self._scope, allowance)
        walk.from_script = script
        try:
            work(walk)
        except Exception as error:  # One walk's failure must not lose what the others find.
            self._analysis.unfinished.append((node, Exhausted() if isinstance(error, RecursionError) else error))

    def _definitions(self, body: list[ast.stmt]) -> Iterator[ast.FunctionDef | ast.ClassDef]:
        for node in body:
            if isinstance(node, ast.If):
                yield from self._definitions(node.body + node.orelse)
            # Tests compile and read values on purpose.
            elif isinstance(node, ast.FunctionDef | ast.ClassDef) and not (self._has_tests and _TEST.match(node.name)):
                yield node

    def _matters(self, node: ast.stmt | ast.expr) -> bool:
        return self._module.mentions(_COMPILES, node) or self._module.mentions(_LOOPS, node)

    def _definition(self, walk: Walk, node: ast.FunctionDef | ast.ClassDef) -> None:
        if isinstance(node, ast.FunctionDef):
            if COLLATOR.search(node.name) and not node.decorator_list and node not in self._results.traced:
                self._collate(node, Function(node, self._scope))
            if self._matters(node):
                value = lookup(walk, node.name)
                core = innermost(value)
                self._function(
                    walk, value if isinstance(core, Function) and core.node is node else Function(node, self._scope)
                )
            return
        has_examples = any(getattr(each, "name", "") in PER_EXAMPLE_METHODS for each in node.body)
        is_collator = bool(COLLATOR.search(node.name))
        if not has_examples and not is_collator and not self._matters(node):
            return
        cls = Class(node, self._scope)
        instance = construct(walk, cls, Call(node, unpacked=True))
        if not isinstance(instance, Instance):
            return
        is_dataset = any(base.startswith(_LOADER_LIBRARIES) for base in foreign_bases(walk, cls))
        for name, member in list(members(walk, cls).items()):
            core, method = innermost(member), bound(walk, member, instance, node)
            if not isinstance(core, Function) or (self._has_tests and _TEST.match(name)):
                continue
            if is_dataset and name in PER_EXAMPLE_METHODS:
                self._start(core.node, partial(in_worker, call=Call(core.node), function=method, argument=Data()))
            elif is_collator and name == "__call__":
                self._collate(core.node, method)
            elif self._matters(core.node):
                self._start(core.node, partial(self._function, value=method))

    def _collate(self, node: ast.FunctionDef | ast.Lambda, function: Value) -> None:
        """A collator runs for each batch, though the library that calls it is seldom in view."""
        self._start(node, partial(in_worker, call=Call(node), function=function, argument=Data("list")))

    def _function(self, walk: Walk, value: Value) -> None:
        function = innermost(value)
        if not isinstance(function, Function) or not self._matters(function.node):
            return
        layer = value
        while isinstance(layer, Wrapped) and layer.how != "jit":
            layer = layer.inner
        if isinstance(layer, Wrapped):
            self._results.jitted.setdefault(function.node, layer)
        elif function.node not in self._results.entered and function.node not in self._results.jitted:
            walk.call(value, Call(function.node, unpacked=True))
