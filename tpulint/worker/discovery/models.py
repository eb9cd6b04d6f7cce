"""Finds a file's top-level models, their presets, and its jitted functions."""

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tpulint.source.survey import GRADIENTS, WRAPPERS
from tpulint.source.syntax import calls_in, dotted_name, last_name, names_in, words_in
from tpulint.worker.compat.keras import defines_call
from tpulint.worker.discovery.constructors import required_parameters
from tpulint.worker.discovery.parameters import source_of
from tpulint.worker.discovery.sites import defined_value, makes_keras_model
from tpulint.worker.discovery.sketch import Option
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of, library
from tpulint.worker.tracing.tracer import CAUGHT

MOST_PRESETS = 3
_GRAPH_DEF = re.compile(r"(?i)graph_?def")
_ENTRY_POINTS = ("__call__", "forward", "predict", "encode")


class Definition(NamedTuple):
    name: str
    node: ast.stmt
    position: int


class Model(NamedTuple):
    """One way to get a module: its class, a `partial` of it, a function that returns it, or an instance."""

    name: str
    maker: Any
    """None for an instance."""
    kind: Any
    config: tuple[str, Option] | None = None
    """An argument, and the preset that it takes."""
    line: int = 1

    @property
    def title(self) -> str:
        preset = self.config[1].code.rpartition(".")[2].removesuffix("()") if self.config else None
        return f"{self.name}({preset})" if preset else self.name


def representative(family: Sequence[Model], settings: Mapping[str, Any]) -> list[Model]:
    """Those that the project's config names, then the first, the middle and the last, as they mostly go by size."""
    named = {value for value in settings.values() if isinstance(value, str)}
    chosen = [model for model in family if named & set(re.findall(r"\w+", model.title))]
    chosen += [family[0], family[(len(family) - 1) // 2], family[-1]]
    names = list(dict.fromkeys(model.title for model in chosen))[:MOST_PRESETS]
    return [model for model in family if model.title in names]


def definitions(scope: Scope) -> list[Definition]:
    nodes = ((statement.node, index) for index, statement in enumerate(scope.statements) if not statement.in_main)
    latest = {n.name: Definition(n.name, n, i) for n, i in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef)}
    return list(latest.values())


def assigned_calls(scope: Scope) -> Iterator[tuple[Definition, ast.Call]]:
    """Each `name = call(...)` outside a loop or a `try`."""
    for position, statement in enumerate(scope.statements):
        match statement.node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if not statement.in_block:
                yield Definition(name, statement.node, position), call


def entry_point(kind: type) -> str | None:
    if framework_of(kind) == "keras":
        # A functional model gets its `call` when it is made.
        is_functional = not definition_of(kind) or re.search(r"__init__\([^)]*(inputs|outputs)", source_of(kind))
        return "__call__" if is_functional or defines_call(kind) else None
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    return next((name for name in _ENTRY_POINTS if name in defined), None)


def _returned_call(node: ast.stmt) -> ast.expr | None:
    """What a function calls to make its result, directly or through one variable."""
    if not isinstance(node, ast.FunctionDef) or not isinstance(last := node.body[-1], ast.Return):
        return None
    values = [
        s.value
        for s in node.body
        if isinstance(s, ast.Assign) and dotted_name(s.targets[0]) == dotted_name(last.value or last)
    ]
    value = values[0] if values and isinstance(last.value, ast.Name) else last.value
    return value.func if isinstance(value, ast.Call) else None


def _modules(scope: Scope) -> Iterator[tuple[Definition, Model]]:
    """The file's module classes, and the models that it puts together from others', as with `nn.Sequential`."""
    own = {d.name for d in definitions(scope)}
    for definition in definitions(scope):
        value, returned = scope.namespace.get(definition.name), _returned_call(definition.node)
        kind = defined_value(scope, returned, scope.end) if returned and dotted_name(returned) not in own else value
        kind = library("keras").Model if makes_keras_model(kind) else kind
        # A function that only configures one of the framework's own layers makes no model.
        is_layer = returned and not definition_of(kind) and not re.search("Sequential|MLP|Net", dotted_name(returned))
        if inspect.isclass(kind) and issubclass(kind, getattr(library("keras"), "Model", ())):
            is_layer = False
        if framework_of(kind) and inspect.isclass(kind) and entry_point(kind) and not is_layer:
            yield definition, Model(definition.name, value, kind, line=definition.node.lineno)
    for definition, call in assigned_calls(scope):
        kind = None if dotted_name(call.func) in own else defined_value(scope, call.func, definition.position)
        if kind is not None and framework_of(kind) not in (None, "haiku", "keras") and entry_point(kind):
            yield definition, Model(definition.name, None, kind, line=definition.node.lineno)


def top_level_models(scope: Scope) -> list[tuple[Definition, Model]]:
    """Those that no other model in the file uses."""
    models = {definition.name: (definition, model) for definition, model in _modules(scope)}
    used: set[str] = set()
    for name, (definition, _) in models.items():
        reached = (code for _, code, _ in scope.reach(definition.node, scope.end))
        parts = [code for code in reached if code is definition.node or not _is_script_value(code)]
        used |= {other for code in parts for other in names_in(code) if other != name}
    makers = set(models)
    for statement in scope.statements:
        for call in calls_in(statement.node):
            maker, *arguments = [call.func][dotted_name(call.func).endswith("partial") :] + call.args or [call.func]
            if dotted_name(maker) in makers:
                makers |= statement.binds if maker is not call.func else set()
                given = {name for part in (*arguments, *call.keywords) for name in names_in(part)}
                used |= given - {dotted_name(maker)}
    return [model for name, model in models.items() if name not in used] or list(models.values())[-1:]


def _is_script_value(code: ast.AST) -> bool:
    """A script's variable, which a module's local of the same name does not refer to."""
    return isinstance(code, ast.Assign) and not isinstance(code.value, ast.Dict) and "partial" not in words_in(code)


def presets(model: Model, scope: Scope) -> list[Model]:
    """The `partial` aliases of a model, and the functions that return one without being told its sizes."""
    found, known = [], {model.name}
    for statement in scope.statements:
        match statement.node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=func, args=[made, *_])) if dotted_name(
                func
            ).endswith("partial"):
                maker_name = dotted_name(made)
            case ast.FunctionDef(name=name) if returned := _returned_call(statement.node):
                maker_name = dotted_name(returned)
            case _:
                continue
        if maker_name in known and not statement.in_main:
            known.add(name)
            with contextlib.suppress(*CAUGHT):
                maker = scope.lookup(name)
                needs = {p.name for p in required_parameters(maker)} - {"rngs", "key", "num_classes", "n_classes"}
                if not name.startswith("_") and (isinstance(maker, functools.partial) or not needs):
                    found.append(model._replace(name=name, maker=maker))
    return found


def families(models: Sequence[Model], scope: Scope) -> Iterator[tuple[Model, list[Model]]]:
    """Each model with its presets. Subclasses that leave `__call__` to their base are presets of that base."""
    subclasses: dict[type, list[Model]] = {}
    for model in models:
        base = model.kind.__mro__[1]
        own = "call" if framework_of(model.kind) == "keras" else "__call__"
        if model.maker is model.kind and own not in vars(model.kind) and definition_of(base):
            subclasses.setdefault(base, []).append(model)
        else:
            yield model, presets(model, scope)
    yield from ((family[0], family) for family in subclasses.values())


def _is_entry(function: ast.FunctionDef, wrapped: set[str]) -> bool:
    parameters = ast.unparse(function.args)
    return (
        function.name in wrapped
        or any(words_in(decorator) & WRAPPERS for decorator in function.decorator_list)
        or bool(re.search(r"(Float|Int)\w*\[[\w.]+, ['\"]", parameters))
        or bool(
            re.search("forward|apply|predict|model|mlp|net", function.name) and re.match("param|weights", parameters)
        )
    )


def entry_functions(scope: Scope) -> list[Definition]:
    """The functions that are jitted or transformed, or whose shapes are annotated, and that no other one calls."""
    calls = (call for statement in scope.statements for call in calls_in(statement.node) if call.args)
    wrapped = {dotted_name(call.args[0]) for call in calls if last_name(call.func) in WRAPPERS}
    entries = [d for d in definitions(scope) if isinstance(d.node, ast.FunctionDef) and _is_entry(d.node, wrapped)]
    called: set[str] = set()
    for caller in definitions(scope):
        if caller in entries or isinstance(caller.node, ast.ClassDef):
            reached = scope.reach(caller.node, scope.end, through_values=False)
            called |= {name for _, code, _ in reached for name in names_in(code) if name != caller.name}
    for definition, call in assigned_calls(scope):
        wrappers = (each for each in calls_in(call) if words_in(each.func) & WRAPPERS)
        if any(isinstance(argument, ast.Lambda) for wrapper in wrappers for argument in wrapper.args[:1]):
            entries.append(definition)
    private = {d.name for d in entries if d.name.startswith("_")} - wrapped
    return [d for d in entries if d.name not in called | private and not re.search("init|create", d.name)]


def only_calls_a_module(function: Definition) -> bool:
    """As `forward(model, x)` and NNX's `forward(graphdef, state, x)` do. The module is traced in its own right."""
    calls = {last_name(node.func) for node in calls_in(function.node)}
    merges = "merge" in calls and bool(_GRAPH_DEF.search(ast.unparse(function.node)))
    passes_on = calls - WRAPPERS - {"partial"} == {"model"} and f"{function.name}(model" in ast.unparse(function.node)
    return passes_on or (merges and not calls & GRADIENTS)
