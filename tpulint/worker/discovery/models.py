"""Finds a file's top-level modules and its jitted functions, and sketches a call to each."""

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tpulint.graph import Frame
from tpulint.worker.discovery.constructors import PRESET, Builder, parameter_names, required_parameters
from tpulint.worker.discovery.evidence import Evidence, is_test
from tpulint.worker.discovery.inputs import input_slot, is_supplied, parameters_of, source_of
from tpulint.worker.discovery.script import sketch_of_site
from tpulint.worker.discovery.sites import Site, Unknown
from tpulint.worker.discovery.sizes import BATCH, LENGTH
from tpulint.worker.discovery.sketch import Bindings, Option, Sketch, Slot, place
from tpulint.worker.discovery.spelling import array_literal, dtype_of
from tpulint.worker.frames import definition_of
from tpulint.worker.frameworks import framework_of, is_array
from tpulint.worker.jobs import COMPILERS, words_in
from tpulint.worker.scope import Scope
from tpulint.worker.steps import dotted, names_in
from tpulint.worker.tracer import CAUGHT

MOST_PRESETS = 3
_MOST_CALLS = 3
_ENTRY_POINTS = ("__call__", "forward", "predict", "encode")


class Definition(NamedTuple):
    name: str
    node: ast.ClassDef | ast.FunctionDef
    position: int


class Model(NamedTuple):
    """One way to build a module: its class, a `partial` of it, or a function that returns it."""

    name: str
    maker: Any
    kind: type
    config: tuple[str, Option] | None = None
    """An argument, and the preset that it takes."""

    @property
    def title(self) -> str:
        return f"{self.name}({self.config[1].code.rpartition('.')[2].removesuffix('()')})" if self.config else self.name


def representative(family: Sequence[Model], settings: Mapping[str, Any]) -> list[Model]:
    """Those that the project's config names, then the first, the middle and the last, as they mostly go by size."""
    named = {value for value in settings.values() if isinstance(value, str)}
    chosen = [model for model in family if named & set(re.findall(r"\w+", model.title))]
    chosen += [family[0], family[(len(family) - 1) // 2], family[-1]]
    names = list(dict.fromkeys(model.title for model in chosen))[:MOST_PRESETS]
    return [model for model in family if model.title in names]


def definitions(scope: Scope) -> list[Definition]:
    nodes = ((step.node, index) for index, step in enumerate(scope.steps) if not step.in_main)
    latest = {n.name: Definition(n.name, n, i) for n, i in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef)}
    return list(latest.values())


def entry_point(kind: type) -> str | None:
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    return next((name for name in _ENTRY_POINTS if name in defined), None)


def top_level_modules(scope: Scope) -> list[Definition]:
    """The modules that no other module in the file uses."""
    defined = definitions(scope)
    modules = {
        d.name: d for d in defined if framework_of(scope.namespace.get(d.name)) and entry_point(scope.namespace[d.name])
    }
    used: set[str] = set()
    for module in modules.values():
        used |= {
            n
            for _, code, _ in scope.reader.reach(module.node, len(scope.steps))
            for n in names_in(code)
            if code is module.node or not _is_script_value(code)
        } - {module.name}
    for call in (node for step in scope.steps for node in ast.walk(step.node) if isinstance(node, ast.Call)):
        parts = [call.func, *call.args, *(keyword.value for keyword in call.keywords)]
        parts = parts[1:] if dotted(call.func).endswith("partial") else parts
        if parts and dotted(parts[0]) in modules:
            used |= {name for part in parts[1:] for name in names_in(part)} - {dotted(parts[0])}
    return [module for name, module in modules.items() if name not in used] or list(modules.values())[-1:]


def _is_script_value(code: ast.AST) -> bool:
    """A script's variable, which a module's local of the same name does not refer to."""
    return isinstance(code, ast.Assign) and not isinstance(code.value, ast.Dict) and "partial" not in words_in(code)


def presets(module: Definition, scope: Scope) -> list[Model]:
    """The `partial` aliases of a module, and the functions that take no model and only return one."""
    kind, found = scope.namespace[module.name], []
    known = {module.name}
    for step in scope.steps:
        node, call = step.node, None
        if (
            isinstance(node, ast.Assign)
            and isinstance(node.value, ast.Call)
            and dotted(node.value.func).endswith("partial")
        ):
            name, call = dotted(node.targets[0]), node.value.args[0] if node.value.args else None
        elif isinstance(node, ast.FunctionDef) and isinstance(last := node.body[-1], ast.Return):
            name, call = node.name, last.value.func if isinstance(last.value, ast.Call) else None
        if call and dotted(call) in known and not step.in_main:
            known.add(name)
            with contextlib.suppress(*CAUGHT):
                maker = scope.lookup(name)
                # A function that needs sizes is no preset, but its call shows how the module is built.
                needs = {p.name for p in required_parameters(maker)} - {"rngs", "key", "num_classes"}
                if not name.startswith("_") and (isinstance(maker, functools.partial) or not needs):
                    found.append(Model(name, maker, kind))
    return found


def entry_functions(scope: Scope) -> list[Definition]:
    """The functions that are jitted or transformed, or whose shapes are annotated, and that no other one calls."""
    functions = [d for d in definitions(scope) if isinstance(d.node, ast.FunctionDef)]
    wrappers = COMPILERS | {"transform", "transform_with_state"}
    wrapped = {
        dotted(call.args[0])
        for step in scope.steps
        for call in ast.walk(step.node)
        if isinstance(call, ast.Call) and call.args and dotted(call.func).rpartition(".")[2] in wrappers
    }
    entries = [
        d
        for d in functions
        if d.name in wrapped
        or any(words_in(decorator) & wrappers for decorator in d.node.decorator_list)
        or re.search(r"(Float|Int)\w*\[\w+, ['\"]", ast.unparse(getattr(d.node, "args", d.node)))
        or (
            d.name in ("forward", "apply", "predict", "model")
            and "param" in ast.unparse(getattr(d.node, "args", d.node))
        )
    ]
    callers = [d for d in definitions(scope) if d in entries or isinstance(d.node, ast.ClassDef)]
    called = {
        name
        for d in callers
        for _, code, _ in scope.reader.reach(d.node, len(scope.steps), through_values=False)
        for name in names_in(code)
        if name != d.name
    }
    return [d for d in entries if d.name not in called and not re.search(r"init|create|^_", d.name)]


class Sketcher:
    def __init__(self, home: Scope, evidence: Evidence, bindings: Bindings, train: bool) -> None:
        self._home, self._evidence, self._bindings, self._train = home, evidence, bindings, train

    def of_function(self, function: Definition) -> Iterator[Sketch]:
        value = self._home.lookup(function.name)
        compiled = "Float" not in ast.unparse(function.node) or bool(words_in(function.node) & COMPILERS)
        calls = (s for s in self._evidence.sites([function.name]) if s.defined(s.call.func) is value)
        for site, _ in zip(calls, range(_MOST_CALLS)):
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
        names = {model.name, model.kind.__name__}
        names |= {
            d.name for d in definitions(self._home) if isinstance(d.node, ast.FunctionDef) and names & names_in(d.node)
        }
        sites = list(self._evidence.sites(names))
        builds = [site for site in sites if not model.config and _builds(site, model)]
        real = [site for site in builds if not is_test(site.scope.path)][:_MOST_CALLS]
        toys = [site for site in builds if is_test(site.scope.path)][:_MOST_CALLS]
        builder = Builder(self._home, self._bindings, None if model.config else self._evidence.config)
        own = builder.slots(model.maker, dict([model.config] if model.config else []))
        guesses = any("«" in slot.options[0].code for slot in own)
        feeds = [site for site in sites if _feeds(site, names)]
        method = (entry_point(model.kind) or "").replace("__call__", "")
        for site in [*real, *toys, None] if guesses else [*real, None, *toys]:
            slots = builder.slots(model.maker, self._given(site, model.maker, builder)) if site else own
            feeding = sorted(
                feeds, key=lambda feed: (not site or feed.scope is not site.scope, is_test(feed.scope.path))
            )
            yield Sketch(
                model.title,
                definition_of(model.kind) or Frame(self._home.path, 1),
                model.name,
                slots,
                self._inputs(model.kind, method, [] if model.config else feeding[:_MOST_CALLS]),
                method,
                per_example=framework_of(model.kind) == "equinox",
            )

    def _given(self, site: Site, maker: Any, builder: Builder) -> dict[str, Option]:
        args, kwargs = site.arguments()
        source = place(site.scope.path, site.call.lineno, self._home)
        given = {}
        for name, (value, node) in [*zip(parameter_names(maker), args), *kwargs.items()]:
            if name in ("rngs", "key", "name"):
                continue
            if not isinstance(value, Unknown):
                given[name] = builder.found(value, source)
            elif isinstance(node, ast.Call) and inspect.isclass(part := site.defined(node.func)):
                # A part that is built in place may still have most of its own arguments in plain sight.
                parts = self._given(site._replace(call=node), part, builder)
                given[name] = builder.call(part, 1, parts)
        return given

    def _inputs(self, callee: Any, method: str, sites: list[Site]) -> Any:
        parameters = parameters_of(callee, method)

        def inputs(hints: dict[str, Any]) -> list[Slot]:
            hints = {"<layers>": self._layers(callee)} | hints
            seen = [self._fed(site, parameters, framework_of(callee) == "equinox") for site in sites]
            slots, by_keyword = [], False
            for parameter in parameters:
                name = parameter.name
                if not is_supplied(parameter, self._train):
                    by_keyword = True
                    continue
                slot = input_slot(callee, name, hints, self._home, self._bindings, method=method, train=self._train)
                by_keyword |= parameter.kind == parameter.KEYWORD_ONLY or slot.options[0].code in ("True", "False")
                by_keyword |= framework_of(callee) == "equinox" and "[" not in slot.options[0].code
                found = [fed[name] for fed in seen if name in fed and "[" in slot.options[-1].code]
                slots.append(Slot(name, [*found, *slot.options], by_keyword))
            return slots

        return inputs

    def _layers(self, callee: Any) -> str:
        """The source of the file's classes that the model is made of, which tells what kind of input it takes."""
        classes = {d.name: d.node for d in definitions(self._home) if isinstance(d.node, ast.ClassDef)}
        own = source_of(callee)
        return " ".join(ast.unparse(node) for name, node in classes.items() if re.search(rf"\b{name}\b", own))

    def _fed(self, site: Site, parameters: list[inspect.Parameter], per_example: bool) -> dict[str, Option]:
        """The arrays that a call gives the model. Those of `init` are dummies, whose batch is not the real one."""
        how = dotted(site.call.func).rpartition(".")[2]
        args, kwargs = site.arguments()
        wrapped = _wrapped_method(site.call.func)
        how = wrapped or how
        skipped = how in ("init", "apply", "init_with_output", "tabulate")
        values = {name: v for name, (v, _) in [*zip((p.name for p in parameters), args[skipped:]), *kwargs.items()]}
        options = {}
        for name, value in values.items():
            if is_array(value) and value.shape and dtype_of(value) not in ("key", "u32"):
                sizes = list(map(str, value.shape))
                if per_example and isinstance(site.call.func, ast.Name):
                    sizes.insert(0, BATCH)
                elif (skipped and how != "apply") or is_test(site.scope.path):
                    # A dummy's length is as arbitrary as its batch, and so is any size in a test.
                    toy = is_test(site.scope.path) or dtype_of(value)[0] in "ib"
                    sizes = [BATCH, *(_doubtful(size) if toy else str(size) for size in value.shape[1:])]
                    if len(sizes) > 1 and value.shape[1] <= 4 and dtype_of(value)[0] in "ib":
                        sizes[1] = LENGTH
                options[name] = Option(
                    array_literal(dtype_of(value), sizes), place(site.scope.path, site.call.lineno, self._home)
                )
        return options


def _doubtful(size: int) -> str:
    return f"«{size}|{2 * size}»"


def _builds(site: Site, model: Model) -> bool:
    named = dotted(site.call.func).rpartition(".")[2] == model.name
    return site.defined(site.call.func) is model.maker or (named and site.defined(site.call.func) is None)


def _wrapped_method(func: ast.expr) -> str | None:
    """`init` for `jax.jit(model.init)`."""
    return dotted(func.args[0]).rpartition(".")[2] if isinstance(func, ast.Call) and func.args else None


def _feeds(site: Site, names: set[str]) -> bool:
    """Whether it calls, initialises or applies something that was built from one of these names."""
    func = site.call.func
    func = (
        func.args[0]
        if isinstance(func, ast.Call) and func.args and dotted(func.func).endswith(("jit", "vmap"))
        else func
    )
    if isinstance(func, ast.Attribute):
        if func.attr not in ("init", "apply", "init_with_output", "tabulate"):
            return False
        method, func = func.attr, func.value
        # A helper such as `initial_params(key, model)` may get its model from another file.
        if method == "init" and dotted(func) == "model" and "model" in site.scope.arguments:
            return True
    elif site.defined(func) is not None or dotted(func) in names:
        return False
    return any(words_in(code) & names for _, code, _ in site.scope.reader.reach(func, site.position))
