"""Finds the model calls that a script would make, without running the script."""

import ast
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from tpulint.worker.discovery.inputs import input_slot
from tpulint.worker.discovery.parameters import parameters_of
from tpulint.worker.discovery.sites import Site, Unknown, is_jitted, sites_in
from tpulint.worker.discovery.sketch import Bindings, Option, Sketch, Slot, place
from tpulint.worker.discovery.spelling import is_brief, is_key, spell, spell_source
from tpulint.worker.loading.references import Source, scope_of, words_in
from tpulint.worker.loading.scope import Scope, browsing
from tpulint.worker.loading.script_jobs import COMPILERS, has_chores
from tpulint.worker.loading.steps import dotted, own_nodes, root_name
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of, is_array, is_transformed
from tpulint.worker.tracing.tracer import CAUGHT

_DEEPEST = 4
_SETS_UP = re.compile(r"^(?!.*step$)(.*_)?(init|initiali[sz]e|create|build|make|load|restore|save|setup)(_|$)")
_RUNNERS = re.compile(r"(^|\.)(run|Fire|cli|launch)$")
Try = Callable[[Sketch, bool], bool]
"""Traces a sketch and says whether that settled it. The flag asks it to keep quiet about a failure."""


class Script:
    def __init__(self, home: Scope, bindings: Bindings, attempt: Try) -> None:
        self._home, self._bindings, self._attempt = home, bindings, attempt
        self._entered: set[ast.AST] = set()

    def follow(self, scope: Scope, depth: int = 0) -> bool:
        """Whether it met a model call. Branches that the defaults do not take are tried if the others have none."""
        for taken in (True, False):
            sites = [site for site in sites_in(scope) if _is_taken(site) == taken]
            if sum(self._visit(site, depth) for site in sites):
                return True
        return False

    def _visit(self, site: Site, depth: int) -> bool:
        call, reader = site.call, site.scope.reader
        function = reader.function_of(call, site.position)
        if function and not self._is_modules_method(site, function):
            return self._visit_function(site, function, depth)
        if _RUNNERS.search(dotted(call.func)) and call.args:
            main = reader.function_of(ast.Call(call.args[0], [], []), site.position)
            return bool(main) and self._descend(site, main, None, depth)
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

    def _is_modules_method(self, site: Site, function: Source) -> bool:
        holder = function.scope.steps[function.position]
        return holder.node is not function.node and bool(framework_of(function.scope.namespace.get(min(holder.binds))))

    def _visit_function(self, site: Site, function: Source, depth: int) -> bool:
        node = function.node
        assert isinstance(node, ast.FunctionDef)
        parameters = {parameter.arg for parameter in node.args.args}
        calls_argument = any(isinstance(n, ast.Call) and root_name(n.func) in parameters for n in ast.walk(node))
        computes = site.leads_to_model(site.call.func, or_matmul=True)
        if not computes and not (calls_argument and any(map(partial(_names_model, site), site.call.args))):
            # It may still hand a model on to another function.
            return site.leads_to_model(site.call) and self._descend(site, function, site.call, depth)
        returns = any(isinstance(n, ast.Return) and n.value for statement in node.body for n in own_nodes(statement))
        drives = not returns or _SETS_UP.search(node.name) or function.scope.reader.loops_over_a_job(node)
        if drives or not (site.call.args or site.call.keywords):
            return self._descend(site, function, site.call, depth)
        if (has_chores(node) or _jits(function)) and self._descend(site, function, site.call, depth):
            return True
        return (
            self._try(site, compiled=False, quiet=True)
            or self._descend(site, function, site.call, depth)
            or self._try(site, compiled=False, quiet=False)
        )

    def _descend(self, site: Site, function: Source | None, call: ast.Call | None, depth: int) -> bool:
        if not function or depth >= _DEEPEST or (call or function.node) in self._entered:
            return False
        self._entered.add(call or function.node)
        with site.scope.at(site.position):
            scope = site.scope.reader.enter(function, call, site.position)
            for index in range(len(scope.steps)):
                scope.apply_settings(index)
            return self.follow(scope, depth + 1)

    def _may_be_users(self, site: Site) -> bool:
        func = site.call.func
        is_product = isinstance(func, ast.Call) and any(isinstance(argument, ast.Call) for argument in func.args[:1])
        if (_SETS_UP.search(_last_name(func)) and not is_product) or inspect.isclass(site.defined(func)):
            return False
        root = site.defined(ast.Name(root_name(func) or ""))
        return (
            bool(scope_of(root))
            if inspect.ismodule(root)
            else root is None or definition_of(root) is not None or is_transformed(root)
        )

    def _is_model_call(self, site: Site) -> bool:
        func = site.call.func
        members = site.scope.reader.members(func, site.position)
        if any(words_in(member.node) & COMPILERS for member in members):
            return True
        if not site.leads_to_model(func):
            return False
        in_module = inspect.ismodule(site.defined(ast.Name(root_name(func) or "")))
        if isinstance(func, ast.Attribute) and func.attr not in ("apply", "apply_fn") and not in_module:
            owner = site.value(func.value)
            return bool(framework_of(type(owner)) and definition_of(getattr(owner, func.attr, None)))
        return True

    def _try(self, site: Site, *, compiled: bool, quiet: bool) -> bool:
        sketch = sketch_of_site(site, self._home, self._bindings, compiled=compiled)
        if not sketch:
            return False
        with site.scope.at(site.position):
            return self._attempt(sketch, quiet)


def _names_model(site: Site, node: ast.expr) -> bool:
    return site.leads_to_model(node) and callable(value := site.value(node)) and not is_array(value)


def _jits(function: Source) -> bool:
    """Whether its body calls jitted code, and so is run step by step from Python."""
    inner = function.scope.reader.enter(function, None, 0)
    return any(inner.reader.calls_jitted_code(site.call, site.position) for site in sites_in(inner))


def _last_name(node: ast.expr) -> str:
    """`forward` for `forward`, `net.forward` and `jax.jit(forward)`."""
    if isinstance(node, ast.Call):
        return (
            _last_name(node.args[0])
            if node.args and dotted(node.func).split(".")[-1].islower()
            else _last_name(node.func)
        )
    return dotted(node).rpartition(".")[2]


def _is_taken(site: Site) -> bool:
    step, reader = site.scope.steps[site.position], site.scope.reader
    tests = (node for test, _ in step.conditions for node in ast.walk(test))
    if step.in_block or any(reader.function_of(node, site.position) for node in tests):
        return True
    try:
        with browsing():
            return site.scope.is_reached(site.position)
    except CAUGHT:
        return True


def _holds_data(value: Any) -> bool:
    try:
        return bool(framework_of(type(value))) or any(is_array(x) and not is_key(x) for x in jax.tree.leaves(value))
    except CAUGHT:
        return False


def _title(site: Site, callee: Any) -> str:
    if inspect.ismethod(getattr(callee, "__wrapped__", None)) and _last_name(site.call.func) == "apply":
        callee = callee.__wrapped__
    owner = getattr(callee, "__self__", callee)
    if framework_of(type(owner)) and not is_jitted(owner):
        method = _last_name(site.call.func)
        return type(owner).__name__ + (f".{method}" if owner is not callee and method != "apply" else "")
    name = _last_name(site.call.func)
    return (
        dotted(site.call.func)
        if name in ("apply", "apply_fn") and "." in dotted(site.call.func)[1:]
        else name or "lambda"
    )


def sketch_of_site(site: Site, home: Scope, bindings: Bindings, *, compiled: bool) -> Sketch | None:
    """None for a call that is given no arrays, and so is no model call."""
    callee = site.value(site.call.func)
    if isinstance(callee, Unknown) or inspect.isclass(callee) or not callable(callee):
        return None
    args, kwargs = site.arguments()
    values = [value for value, _ in (*args, *kwargs.values())]
    if not any(_holds_data(value) or (compiled and (isinstance(value, Unknown) or is_key(value))) for value in values):
        return None
    source = place(site.scope.path, site.call.lineno, home)
    source += " (the first pass of its loop)" * site.scope.steps[site.position].in_loop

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
