"""Makes the call templates (sketches) to try for a model or a function, likeliest first."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any

from tpulint.ir.program import Frame
from tpulint.source.survey import COMPILERS
from tpulint.source.syntax import last_name, names_in, words_in
from tpulint.worker.discovery.constructors import PRESET, Builder, defaults_of, required_parameters, settings_of
from tpulint.worker.discovery.evidence import Evidence, is_test
from tpulint.worker.discovery.feeds import fed_arrays, is_feed
from tpulint.worker.discovery.inputs import input_slot
from tpulint.worker.discovery.keras_inputs import Inputs, feeds_keras_model, keras_inputs
from tpulint.worker.discovery.models import Definition, Model, definitions, entry_point
from tpulint.worker.discovery.parameters import is_supplied, parameters_of, source_of
from tpulint.worker.discovery.script import sketch_of_site
from tpulint.worker.discovery.sites import CallSite, Unknown
from tpulint.worker.discovery.sizes import doubtful
from tpulint.worker.discovery.sketch import Bindings, Option, Sketch, Slot
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of

_MOST_CALLS = 3


class Sketcher:
    def __init__(self, home: Scope, evidence: Evidence, bindings: Bindings, train: bool) -> None:
        self._home, self._evidence, self._bindings, self._train = home, evidence, bindings, train

    def of_function(self, function: Definition) -> Iterator[Sketch]:
        value = self._home.lookup(function.name)
        compiled = "Float" not in ast.unparse(function.node) or bool(words_in(function.node) & COMPILERS)
        calls = (s for s in self._evidence.sites([function.name]) if s.defined(s.call.func) is value)
        for site in itertools.islice(calls, _MOST_CALLS):
            if sketch := sketch_of_site(site, self._home, self._bindings, compiled=compiled):
                yield sketch
        anchor = Frame(self._home.path, function.node.lineno)
        yield Sketch(function.name, anchor, function.name, None, self._inputs(value, "", []), compiled=compiled)

    def with_config_presets(self, model: Model) -> list[Model]:
        """One model for each preset of the config class that it takes, if that has several."""
        for slot in Builder(self._home, self._bindings).slots(model.maker, {}):
            options = [option for option in slot.options if option.source == PRESET]
            if len(options) > 1:
                return [model._replace(config=(slot.name, option)) for option in options]
        return [model]

    def of_module(self, model: Model) -> Iterator[Sketch]:
        """Likeliest first: as the code builds it, then from its defaults. A test's toy sizes beat only guesses."""
        # That two models are both `keras.Sequential` does not make the data of one that of the other.
        is_generic = framework_of(model.kind) == "keras" and not definition_of(model.kind)
        names = {model.name} if is_generic else {model.name, model.kind.__name__}
        names |= {
            d.name for d in definitions(self._home) if isinstance(d.node, ast.FunctionDef) and names & names_in(d.node)
        }
        sites = list(self._evidence.sites(names))
        builds = [site for site in sites if model.maker and not model.config and _builds(site, model)]
        real = [site for site in builds if not is_test(site.scope.path)][:_MOST_CALLS]
        toys = [site for site in builds if is_test(site.scope.path)][:_MOST_CALLS]
        builder = Builder(self._home, self._bindings, None if model.config else self._config_for(model))
        own = builder.slots(model.maker, dict([model.config] if model.config else []))
        guesses = any("«" in slot.options[0].code for slot in own)
        feeds = [site for site in sites if is_feed(site, names)]
        method = (entry_point(model.kind) or "").replace("__call__", "")
        for site in [*real, *toys, None] if guesses else [*real, None, *toys]:
            slots = builder.slots(model.maker, self._given(site, model.maker, builder)) if site else own
            feeding = sorted(
                feeds, key=lambda feed: (not site or feed.scope is not site.scope, is_test(feed.scope.path))
            )
            inputs = self._inputs(model.kind, method, [] if model.config else feeding[:_MOST_CALLS])
            if framework_of(model.kind) == "keras":
                inputs = keras_inputs(self._keras_feeds(names), inputs, self._home)
            yield Sketch(
                model.title,
                Frame(self._home.path, model.line),
                model.name,
                slots if model.maker else None,
                inputs,
                method,
                per_example=framework_of(model.kind) == "equinox",
                policy=site.scope.policy_at(site.position) if site and site in real else None,
            )

    def of_keras_model(self, model: Any, name: str, code: str, anchor: Frame, feed: CallSite | None = None) -> Sketch:
        """For one that the script has made. `code` is how the file spells it, and `feed` a call that gives it data."""
        feeds = [feed] if feed else self._keras_feeds({code})
        inputs = keras_inputs(feeds, self._inputs(type(model), "", []), self._home)
        return Sketch(name, anchor, self._bindings.bind(model, code), None, inputs)

    def _keras_feeds(self, names: set[str]) -> list[CallSite]:
        sites = (site for site in self._evidence.sites(names) if feeds_keras_model(site, names))
        # Training decides the cost.
        return sorted(sites, key=lambda site: (is_test(site.scope.path), last_name(site.call.func) != "fit"))

    def _config_for(self, model: Model) -> tuple[Any, str] | None:
        """The project's default config, unless only another one has the arguments that the model requires."""
        default = self._evidence.config
        needed = {p.name for p in required_parameters(model.maker)} - {"rngs", "key", "num_classes"}
        if len(needed) < 2:
            return default
        configs = itertools.chain(filter(None, [default]), self._evidence.other_configs(needed))
        return next((config for config in configs if needed <= set(settings_of(config[0]))), default)

    def _given(self, site: CallSite, maker: Any, builder: Builder) -> dict[str, Option]:
        args, kwargs = site.arguments()
        source = site.location(self._home)
        given, defaults = {}, defaults_of(maker)
        for name, (value, node) in [*zip(defaults, args), *kwargs.items()]:
            if name in ("rngs", "key", "name", "pretrained"):
                continue
            if not isinstance(value, Unknown):
                given[name] = builder.found(value, source)
                continue
            if not is_test(site.scope.path):
                self._evidence.note_missing_package(value.error, source)
            if isinstance(node, ast.Call) and inspect.isclass(part := site.defined(node.func)):
                # A part that is built in place may still have most of its own arguments in plain sight.
                parts = self._given(site._replace(call=node), part, builder)
                given[name] = builder.call(part, 1, parts)
            elif type(default := defaults.get(name)) is int and not builder.is_configured(name):
                # The code overrides the default with something that cannot be seen, so the default is only a guess.
                given[name] = Option(doubtful(default))
        return given

    def _inputs(self, callee: Any, method: str, sites: list[CallSite]) -> Inputs:
        parameters = parameters_of(callee, method)

        def inputs(hints: dict[str, Any]) -> list[Slot]:
            hints = hints | {"<layers>": self._layers(callee) + hints.get("<layers>", "")}
            seen = [fed_arrays(site, parameters, framework_of(callee) == "equinox", self._home) for site in sites]
            slots, by_keyword = [], False
            # A model whose inputs are all optional does nothing without one.
            is_all_optional = all(each.default is not each.empty for each in parameters)
            main = next((each for each in parameters if each.default is None and is_all_optional), None)
            for parameter in parameters:
                name = parameter.name
                if parameter is not main and not is_supplied(parameter, self._train):
                    by_keyword = True
                    continue
                slot = input_slot(callee, name, hints, self._home, self._bindings, method=method, train=self._train)
                by_keyword |= parameter.kind == parameter.KEYWORD_ONLY or slot.options[0].code in ("True", "False")
                by_keyword |= framework_of(callee) == "equinox" and "[" not in slot.options[0].code
                found = [fed[name] for fed in seen if name in fed and len(slot.options) > 1]
                slots.append(Slot(name, [*found, *slot.options], by_keyword))
            return slots

        return inputs

    def _layers(self, callee: Any) -> str:
        """The source of the file's classes that the model is made of, which tells what kind of input it takes."""
        classes = {d.name: d.node for d in definitions(self._home) if isinstance(d.node, ast.ClassDef)}
        own = source_of(callee)
        return " ".join(ast.unparse(node) for name, node in classes.items() if re.search(rf"\b{name}\b", own))


def _builds(site: CallSite, model: Model) -> bool:
    named = last_name(site.call.func) == model.name
    return site.defined(site.call.func) is model.maker or (named and site.defined(site.call.func) is None)
