"""Finds the model calls that a script would make, without running the script."""

import ast
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from tpulint.source.bindings import positional_names
from tpulint.source.survey import COMPILERS
from tpulint.source.syntax import calls_in, dotted_name, last_name, own_nodes, root_name, words_in
from tpulint.worker.compat.keras import LOOPS
from tpulint.worker.discovery.inputs import input_slot
from tpulint.worker.discovery.parameters import parameters_of
from tpulint.worker.discovery.sites import CallSite, Unknown, is_jitted, sites_in
from tpulint.worker.discovery.sketch import Bindings, Option, Sketch, Slot
from tpulint.worker.discovery.spelling import is_brief, is_key, spell, spell_source
from tpulint.worker.loading.references import ScopedNode
from tpulint.worker.loading.scope import Scope, browsing, scope_of
from tpulint.worker.loading.script_jobs import called_words, function_of, has_chores, loops_over_a_job
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of, is_array, is_transformed, library
from tpulint.worker.tracing.keras_state import is_variable
from tpulint.worker.tracing.tracer import CAUGHT

_DEEPEST = 4
_SETS_UP = re.compile(r"^(?!.*step$)(.*_)?(init|initiali[sz]e|create|build|make|load|restore|save|setup)(_|$)")
_RUNNERS = re.compile(r"(^|\.)(run|Fire|cli|launch)$")
Try = Callable[[Sketch, bool], bool]
"""Traces a sketch, and says whether it traced or failed for a known reason. The flag keeps a failure quiet."""
TryKeras = Callable[[CallSite], bool]
"""Traces the Keras model, if it is one, whose `fit` or the like this calls."""


class Script:
    def __init__(self, home: Scope, bindings: Bindings, attempt: Try, keras: TryKeras) -> None:
        self._home, self._bindings, self._attempt, self._keras = home, bindings, attempt, keras
        self._entered: set[ast.AST] = set()

    def follow(self, scope: Scope, depth: int = 0) -> bool:
        """Whether it met a model call. Branches that the defaults do not take are tried if the others have none."""
        for taken in (True, False):
            sites = [site for site in sites_in(scope) if _is_taken(site) == taken]
            if sum(self._visit(site, depth) for site in sites):
                return True
        return False

    def _visit(self, site: CallSite, depth: int) -> bool:
        call = site.call
        function = function_of(site.scope, call, site.position)
        if function and not self._is_modules_method(site, function):
            return self._visit_function(site, function, depth)
        if _RUNNERS.search(dotted_name(call.func)) and call.args:
            main = function_of(site.scope, ast.Call(call.args[0], [], []), site.position)
            return bool(main) and self._descend(site, main, None, depth)
        if library("keras") and isinstance(call.func, ast.Attribute) and call.func.attr in LOOPS:
            return site.leads_to_model(call.func.value) and self._keras(site)
        if not self._may_be_users(site):
            return False
        if self._is_model_call(site):
            return self._try(site, compiled=True, quiet=False)
        # Such as the `apply` that a function of the project returned.
        is_variable = isinstance(call.func, ast.Name) and site.defined(call.func) is None
        return (
            is_variable
            and site.leads_to_model(call.func, or_matmul=True)
            and self._try(site, compiled=False, quiet=False)
        )

    def _is_modules_method(self, site: CallSite, function: ScopedNode[Scope]) -> bool:
        holder = function.scope.statements[function.position]
        return holder.node is not function.node and bool(framework_of(function.scope.namespace.get(min(holder.binds))))

    def _visit_function(self, site: CallSite, function: ScopedNode[Scope], depth: int) -> bool:
        node = function.node
        assert isinstance(node, ast.FunctionDef)
        parameters = positional_names(node)
        calls_argument = any(root_name(call.func) in parameters for call in calls_in(node))
        computes = site.leads_to_model(site.call.func, or_matmul=True)
        if not computes and not (calls_argument and any(map(partial(_names_model, site), site.call.args))):
            # It may still hand a model on to another function.
            return site.leads_to_model(site.call) and self._descend(site, function, site.call, depth)
        returns = any(isinstance(n, ast.Return) and n.value for n in own_nodes(node.body))
        drives = not returns or _SETS_UP.search(node.name) or loops_over_a_job(function)
        fits = library("keras") and called_words(function.scope, node, function.scope.end) & LOOPS
        if drives or fits or site.may_make_keras_model() or not (site.call.args or site.call.keywords):
            return self._descend(site, function, site.call, depth)
        if (has_chores(node) or _jits(function)) and self._descend(site, function, site.call, depth):
            return True
        return (
            self._try(site, compiled=False, quiet=True)
            or self._descend(site, function, site.call, depth)
            or self._try(site, compiled=False, quiet=False)
        )

    def _descend(self, site: CallSite, function: ScopedNode[Scope] | None, call: ast.Call | None, depth: int) -> bool:
        if not function or depth >= _DEEPEST or (call or function.node) in self._entered:
            return False
        self._entered.add(call or function.node)
        with site.scope.at(site.position):
            scope = site.scope.enter(function, call, site.position)
            for index in range(scope.end):
                scope.apply_settings(index)
            return self.follow(scope, depth + 1)

    def _may_be_users(self, site: CallSite) -> bool:
        func = site.call.func
        is_product = isinstance(func, ast.Call) and any(isinstance(argument, ast.Call) for argument in func.args[:1])
        if (_SETS_UP.search(_callee_name(func)) and not is_product) or inspect.isclass(site.defined(func)):
            return False
        root = site.defined(ast.Name(root_name(func)))
        return (
            bool(scope_of(root))
            if inspect.ismodule(root)
            else root is None or definition_of(root) is not None or is_transformed(root)
        )

    def _is_model_call(self, site: CallSite) -> bool:
        func = site.call.func
        members = site.scope.members(func, site.position)
        if any(words_in(member.node) & COMPILERS for member in members):
            return True
        if not site.leads_to_model(func):
            return False
        in_module = inspect.ismodule(site.defined(ast.Name(root_name(func))))
        if isinstance(func, ast.Attribute) and func.attr not in ("apply", "apply_fn") and not in_module:
            owner = site.value(func.value)
            return bool(framework_of(type(owner)) and definition_of(getattr(owner, func.attr, None)))
        return True

    def _try(self, site: CallSite, *, compiled: bool, quiet: bool) -> bool:
        sketch = sketch_of_site(site, self._home, self._bindings, compiled=compiled)
        if not sketch:
            return False
        with site.scope.at(site.position):
            return self._attempt(sketch, quiet)


def _names_model(site: CallSite, node: ast.expr) -> bool:
    return site.leads_to_model(node) and callable(value := site.value(node)) and not is_array(value)


def _jits(function: ScopedNode[Scope]) -> bool:
    """Whether its body calls jitted code, and so is run step by step from Python."""
    inner = function.scope.enter(function)
    return any(called_words(inner, site.call, site.position) & COMPILERS for site in sites_in(inner))


def _callee_name(node: ast.expr) -> str:
    """`forward` for `forward`, `net.forward` and `jax.jit(forward)`."""
    if not isinstance(node, ast.Call):
        return last_name(node)
    return _callee_name(node.args[0] if node.args and last_name(node.func).islower() else node.func)


def _is_taken(site: CallSite) -> bool:
    statement = site.scope.statements[site.position]
    tests = (node for test, _ in statement.conditions for node in ast.walk(test))
    if statement.in_block or any(function_of(site.scope, node, site.position) for node in tests):
        return True
    try:
        with browsing():
            return site.scope.is_reached(site.position)
    except CAUGHT:
        return True


def _holds_data(value: Any) -> bool:
    try:
        arrays = (is_variable(x) or (is_array(x) and not is_key(x)) for x in jax.tree.leaves(value))
        return bool(framework_of(type(value))) or any(arrays)
    except CAUGHT:
        return False


def _title(site: CallSite, callee: Any) -> str:
    if inspect.ismethod(getattr(callee, "__wrapped__", None)) and _callee_name(site.call.func) == "apply":
        callee = callee.__wrapped__
    owner = getattr(callee, "__self__", callee)
    if framework_of(type(callee)) == "keras" and not definition_of(callee) and isinstance(site.call.func, ast.Name):
        return site.call.func.id
    if framework_of(type(owner)) and not is_jitted(owner):
        method = _callee_name(site.call.func)
        return type(owner).__name__ + (f".{method}" if owner is not callee and method != "apply" else "")
    name = _callee_name(site.call.func)
    return (
        dotted_name(site.call.func)
        if name in ("apply", "apply_fn") and "." in dotted_name(site.call.func)[1:]
        else name or "lambda"
    )


def _wires_keras_model(callee: Any, values: list[Any]) -> bool:
    """A call on symbolic tensors only adds to a functional model. So may one whose tensors could not be made."""
    if not library("keras"):
        return False
    items = [item for value in values for item in (value if type(value) in (list, tuple) else [value])]
    is_part = framework_of(type(callee)) == "keras" and not isinstance(callee, library("keras").Model)
    return any(isinstance(x, library("keras").KerasTensor) or (is_part and isinstance(x, Unknown)) for x in items)


def sketch_of_site(site: CallSite, home: Scope, bindings: Bindings, *, compiled: bool) -> Sketch | None:
    """None for a call that is given no arrays, and so is no model call."""
    callee = site.value(site.call.func)
    if isinstance(callee, Unknown) or inspect.isclass(callee) or not callable(callee):
        return None
    args, kwargs = site.arguments()
    values = [value for value, _ in (*args, *kwargs.values())]
    if _wires_keras_model(callee, values):
        return None
    if not any(_holds_data(value) or (compiled and (isinstance(value, Unknown) or is_key(value))) for value in values):
        return None
    source = site.location(home)
    source += " (the first pass of its loop)" * site.scope.statements[site.position].in_loop

    def found(value: Any, node: ast.expr | None) -> str:
        written = spell_source(node, site.scope, site.position, home) if node else None
        simple = not _holds_data(value) or is_brief(value)
        return bindings.bind(value, (spell(value, home) if simple else None) or written or spell(value, home))

    parameters = parameters_of(callee)
    names = [parameter.name for parameter in parameters] + [
        f"argument {n + 1}" for n in range(len(parameters), len(args))
    ]
    given = [(name, *argument, False) for name, argument in zip(names, args)]
    given += [(name, *argument, True) for name, argument in kwargs.items()]
    known = {name: Option(found(value, node)) for name, value, node, _ in given if not isinstance(value, Unknown)}

    def inputs(hints: dict[str, Any]) -> list[Slot]:
        return [
            Slot(name, [known[name]], by_keyword)
            if name in known
            else input_slot(callee, name, hints, home, bindings)._replace(by_keyword=by_keyword)
            for name, _, _, by_keyword in given
        ]

    name = bindings.bind(
        callee,
        spell_source(site.call.func, site.scope, site.position, home)
        or spell(callee, home)
        or f"<{_title(site, callee)}>",
    )
    anchor = site.frame if site.scope.path == home.path else definition_of(callee) or site.frame
    sketch = Sketch(_title(site, callee), anchor, name, None, inputs, compiled=compiled, source=source)
    sketch.missing = next((value.error for value in values if isinstance(value, Unknown)), None)
    return sketch
