"""Finds what to trace in a file that declares no target."""

import ast
import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tpulint.ir.program import Frame
from tpulint.ir.traversal import every_op
from tpulint.protocol.messages import Remark, Trace
from tpulint.worker.discovery import models
from tpulint.worker.discovery.constructors import settings_of
from tpulint.worker.discovery.evidence import Evidence
from tpulint.worker.discovery.keras_search import KerasSearch
from tpulint.worker.discovery.models import Definition
from tpulint.worker.discovery.probing import Prober, in_place_of
from tpulint.worker.discovery.script import Script
from tpulint.worker.discovery.sketch import Bindings, Sketch
from tpulint.worker.discovery.sketcher import Sketcher
from tpulint.worker.loading.loader import ProjectLoader
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.failures import describe
from tpulint.worker.tracing.tracer import CAUGHT, Tracer


def discover(scope: Scope, project: ProjectLoader, tracer: Tracer) -> None:
    """The script's own calls come first. Modules and functions that those did not reach are then probed."""
    evidence = Evidence(scope, project, Path(tracer.job.root))
    search = _Search(scope, tracer, evidence)
    sketcher = Sketcher(scope, evidence, search.bindings, tracer.job.train)
    keras = KerasSearch(scope, sketcher, search.model)
    try:
        Script(scope, search.bindings, search.script_call, keras.follow_loop).follow(scope)
    except CAUGHT as error:
        # Such as a `with mesh:` around the script's calls, whose mesh needs more devices.
        tracer.send(replace(tracer.job.unstarted()[0], failure=describe(error)))
    search.prober.hold_settings()
    keras.trace_assigned(frozenset(search.reached))
    unreached = [model for definition, model in models.top_level_models(scope) if not search.has_reached(definition)]
    unreached = [model for model in unreached if not keras.has_traced(model)]
    for base, family in models.families(unreached, scope):
        family = family if len(family) > 1 else sketcher.with_config_presets((family or [base])[0])
        chosen = models.representative(family, settings_of(evidence.config[0]) if evidence.config else {})
        for index, model in enumerate(chosen):
            # A function that only passes its arguments on is no preset after all.
            fallback = sketcher.of_module(base) if len(family) == 1 and model.name != base.name else iter(())
            if not search.model(model.title, itertools.chain(sketcher.of_module(model), fallback), model.line):
                # The others differ only in size, and would fail in the same way.
                chosen = chosen[: index + 1]
                break
        if rest := [model.title for model in family if model not in chosen]:
            tracer.send(Remark("skipped", f"other presets ({', '.join(rest)})"))
    for function in models.entry_functions(scope):
        if not search.has_reached(function) and function.name not in search.sharded_set_up:
            search.function(function, sketcher)
    search.report_broken_classes()
    search.report_script_failures()
    search.report_unapplied()


def _is_settled(trace: Trace) -> bool:
    return not trace.failure or bool(trace.failure.is_explained)


class _Search:
    def __init__(self, scope: Scope, tracer: Tracer, evidence: Evidence) -> None:
        self._scope, self._tracer, self._evidence = scope, tracer, evidence
        self.bindings = Bindings()
        self.prober = Prober(scope, self.bindings, tracer)
        self._names: set[str] = set()
        self._calls: set[tuple[str, object]] = set()
        self._shown: list[str] = []
        self._found: list[str] = []
        self.reached: set[int] = set()
        self.sharded_set_up: set[str] = set()
        """Functions that make state under the script's shardings, which they would lose if probed alone."""
        self._script_failures: dict[str, Trace] = {}

    def has_reached(self, definition: Definition) -> bool:
        lines = range(definition.node.lineno, (definition.node.end_lineno or 0) + 1)
        called = any(re.search(rf"(^|[(, ]){definition.name}\b", call) for call in self._shown)
        return called or definition.name in self._names or any(line in self.reached for line in lines)

    def _unique(self, name: str) -> str:
        names = itertools.chain([name], (f"{name} #{number}" for number in itertools.count(2)))
        return next(option for option in names if option not in self._names)

    def _send(self, trace: Trace) -> None:
        self._names.add(trace.name)
        self._found += trace.found
        self._shown += [trace.call] if trace.call and trace.program else []
        chains = {op.frames for op in every_op(trace.program.body)} if trace.program else set()
        chains |= {trace.failure.frames} if trace.failure and trace.failure.dynamic else set()
        self.reached |= {frame.line for chain in chains for frame in chain if frame.path == self._scope.path}
        self._tracer.send(trace)

    def _start(self, name: str, anchor: Frame) -> bool:
        self.prober.start_clock()
        if self._tracer.start(Trace(name, self._scope.path, "discovered", anchor)):
            return True
        self._names.add(name)
        return False

    def script_call(self, sketch: Sketch, quiet: bool) -> bool:
        name = self._unique(sketch.name)
        if not self._start(name, sketch.anchor):
            return True
        trace = self.prober.probe(sketch, name)
        if not _is_settled(trace):
            if not quiet:
                # The missing argument is the cause, not whatever a guess in its place ran into.
                if sketch.missing:
                    trace = replace(trace, failure=describe(sketch.missing), guessed=(), call=f"<{sketch.name}>")
                self._script_failures.setdefault(sketch.name, trace)
            return False
        ops = list(every_op(trace.program.body)) if trace.program else []
        has_data = trace.program and any(tensor.size > 2 for tensor in trace.program.body.inputs)
        has_matmul = any(op.params.get("dimension_numbers") for op in ops)
        if trace.program and not (sketch.compiled and has_data) and not has_matmul:
            if trace.program.sharding and not trace.program.sharding.is_assumed:
                self.sharded_set_up |= {f.function for op in ops for f in op.frames if f.path == self._scope.path}
            return False
        signature = (sketch.name, tuple((op.primitive, *map(str, op.inputs)) for op in ops) or trace.failure)
        if signature not in self._calls:
            self._calls.add(signature)
            self._send(trace)
        return True

    def model(self, name: str, sketches: Iterable[Sketch], line: int) -> bool:
        anchor = Frame(self._scope.path, line)
        name = self._unique(name)
        if not self._start(name, anchor):
            return True
        result = None
        try:
            for sketch in sketches:
                trace = self.prober.probe(sketch, name)
                if trace.program and sketch.constructor and result and result.failure and result.found:
                    source = result.found[0].rpartition(" from ")[2]
                    trace = in_place_of(trace, f"the one from {source}", result.failure)
                result = trace if _is_settled(trace) or not result else result
                if _is_settled(trace) or self.prober.out_of_time:
                    break
        except CAUGHT as error:
            result = result or Trace(name, self._scope.path, "discovered", anchor, failure=describe(error))
        assert result
        self._send(self._with_missing_package(result))
        return not result.failure

    def _with_missing_package(self, trace: Trace) -> Trace:
        """A missing package may be why its arguments had to be guessed."""
        for package, place in self._evidence.missing_packages.items() if trace.guessed else ():
            if trace.failure:
                return replace(trace, failure=replace(trace.failure, lacks=(package, place)))
            return replace(trace, assumed=(f"nothing from {place}, which needs {package}", *trace.assumed))
        return trace

    def function(self, function: Definition, sketcher: Sketcher) -> None:
        if self._shown and models.only_calls_a_module(function):
            self._tracer.send(Remark("skipped", f"{function.name} (it only calls a module that it is given)"))
        elif function.name not in self._script_failures:
            self.model(function.name, sketcher.of_function(function), function.node.lineno)

    def report_broken_classes(self) -> None:
        """A class whose own definition raised is a model that nobody would otherwise hear of."""
        for name, node, position in models.definitions(self._scope):
            methods = {getattr(member, "name", "") for member in getattr(node, "body", ())}
            if isinstance(node, ast.ClassDef) and node.bases and methods & {"__call__", "setup", "call"}:
                try:
                    if self._scope.is_reached(position):
                        self._scope.run(position)
                except CAUGHT as error:
                    anchor = Frame(self._scope.path, node.lineno)
                    self._send(Trace(name, self._scope.path, "discovered", anchor, failure=describe(error)))

    def report_script_failures(self) -> None:
        for name, trace in self._script_failures.items():
            if name not in self._names:
                self._send(replace(trace, name=name))

    def report_unapplied(self) -> None:
        for text in self._evidence.not_applied(" ".join(self._found)) if self._names else ():
            self._tracer.send(Remark("not applied", text))
