"""Finds the Keras models that a script makes: those that it fits, and then those that it only assigns."""

import ast
from collections.abc import Callable, Collection, Iterable
from typing import Any

from tpulint.ir.program import Frame
from tpulint.source.syntax import dotted_name
from tpulint.worker.compat.keras import declared_inputs, defines_call, layers_in
from tpulint.worker.discovery.models import Model, assigned_calls
from tpulint.worker.discovery.sites import CallSite, Unknown
from tpulint.worker.discovery.sketch import Sketch
from tpulint.worker.discovery.sketcher import Sketcher
from tpulint.worker.discovery.spelling import spell_source
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.runtime.keras_places import place_of
from tpulint.worker.tracing.frameworks import library

TraceModel = Callable[[str, Iterable[Sketch], int], bool]
"""Probes the sketches under a name and at a line, and reports the outcome."""


class KerasSearch:
    def __init__(self, home: Scope, sketcher: Sketcher, trace: TraceModel) -> None:
        self._home, self._sketcher, self._trace = home, sketcher, trace
        self._layers: dict[int, Any] = {}
        """Those of the models that were traced, by id."""

    def has_traced(self, model: Model) -> bool:
        """Whether this class or function made a part of a model that was traced, though none of its ops may remain."""
        layers = self._layers.values()
        makers = {frame.function for layer in layers for frame in place_of(layer)}
        return model.name in makers or any(type(layer) is model.maker for layer in layers)

    def follow_loop(self, site: CallSite) -> bool:
        assert isinstance(site.call.func, ast.Attribute)
        node = site.call.func.value
        model = site.value(node)
        if not _is_model(model) or not defines_call(type(model)):
            return False
        if not self._is_covered(model):
            code = spell_source(node, site.scope, site.position, self._home) or f"<{type(model).__name__}>"
            with site.scope.at(site.position):
                self._probe(model, dotted_name(node), code, site)
        return True

    def trace_assigned(self, reached: Collection[int]) -> None:
        """The largest first, so that a backbone is traced only as a part of its model.

        `reached` has the lines of the ops that the script's own calls ran.
        """

        def was_called(model: Any) -> bool:
            places = [place_of(layer) for layer in layers_in(model) if layer.weights and not _is_model(layer)]
            lines = {frame.line for place in places for frame in place if frame.path == self._home.path}
            return bool(lines) and lines.issubset(reached)

        found = []
        for definition, call in assigned_calls(self._home) if library("keras") else ():
            site = CallSite(self._home, call, definition.position)
            if not site.may_make_keras_model():
                continue
            later = (n for n in self._home.setters[definition.name] if n > definition.position)
            # By then the script has added its layers.
            end = next((n for n in later if definition.name in self._home.statements[n].binds), self._home.end)
            model = site._replace(position=end).value(ast.copy_location(ast.Name(definition.name, ast.Load()), call))
            if isinstance(model, Unknown) and not definition_of(site.defined(call.func)):
                # Tracing it reports the error. The project's own class or function is probed later, with guesses.
                self._trace(definition.name, _raising(model.error), definition.node.lineno)
            elif _is_model(model) and (declared_inputs(model) is not None or not definition_of(model)):
                found.append((definition, model))
        for definition, model in sorted(found, key=lambda each: -len(layers_in(each[1]))):
            if model.layers and not self._is_covered(model) and not was_called(model):
                self._probe(model, definition.name, definition.name, None)

    def _is_covered(self, model: Any) -> bool:
        """Also a model that is only another view of layers that were traced, as a feature extractor is."""
        own = [layer for layer in layers_in(model) if layer.weights and not _is_model(layer)]
        return id(model) in self._layers or (bool(own) and all(id(layer) in self._layers for layer in own))

    def _probe(self, model: Any, name: str, code: str, feed: CallSite | None) -> None:
        places = (frame for frame in (*place_of(model), *([feed.frame] if feed else ())))
        anchor = next((frame for frame in places if frame.path == self._home.path), Frame(self._home.path, 1))
        name = type(model).__name__ if definition_of(model) or not name else code if code.isidentifier() else name
        self._layers |= {id(layer): layer for layer in layers_in(model)}
        self._trace(name, [self._sketcher.of_keras_model(model, name, code, anchor, feed)], anchor.line)


def _is_model(value: Any) -> bool:
    return isinstance(value, library("keras").Model)


def _raising(error: BaseException) -> Iterable[Sketch]:
    yield from ()
    raise error
