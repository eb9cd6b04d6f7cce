"""Adds `donate_argnums` to a jit, and tries to prove for every call in the project that nothing reads the old value."""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tpulint.commands.fix.edits import Edit
from tpulint.commands.fix.ownership.calls import is_jit
from tpulint.commands.fix.ownership.walk import FROM_CALLER, Walk
from tpulint.commands.fix.uses import Doubt, Use, WholeProject
from tpulint.ir.program import Frame
from tpulint.source.bindings import positional_names
from tpulint.source.module import File
from tpulint.source.syntax import Function, last_name
from tpulint.static.origins.arguments import passed
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.values import Code, Context


class Donation(NamedTuple):
    edit: Edit
    doubt: str
    """Empty if it is proven."""


def donation(anchor: Frame, names: list[str], project: WholeProject) -> Donation | None:
    """`anchor` is the function's definition, or a call of it. None if there is no one jit to edit."""
    functions = _functions_at(anchor, project)
    jits = list(_jits(*functions[0])) if len(functions) == 1 else []
    if len(jits) != 1:
        return None
    ((function, file),), (jit,) = functions, jits
    order = positional_names(function)
    wanted = [name for name in order if name in names]
    if not wanted or any((keyword.arg or "donate").startswith("donate") for keyword in getattr(jit, "keywords", ())):
        return None
    proven: list[str] = []
    doubts = []
    for name in wanted:
        try:
            _prove(function, Use(jit, file), [*proven, name], project)
            proven.append(name)
        except Doubt as doubt:
            doubts.append(str(doubt))
        except RecursionError:
            doubts.append("the code around the call is nested too deeply to follow")
    numbers = tuple(map(order.index, proven or wanted))
    edit = Edit(file.frame(jit), "keyword", f"donate_argnums={numbers[0] if len(numbers) == 1 else numbers}")
    return Donation(edit, "" if proven else doubts[0])


def _functions_at(anchor: Frame, project: WholeProject) -> list[tuple[ast.FunctionDef, File]]:
    file, evaluator = project.file(anchor.path), Evaluator(project, None)
    defined = [(n, file) for n in file.parents if isinstance(n, ast.FunctionDef) and n.lineno == anchor.line]
    call = file.node_at(anchor)
    if defined or not isinstance(call, ast.Call):
        return defined
    callees = [each for each in evaluator.values(call.func, Context(file)) if isinstance(each, Code)]
    for node, context in list(callees):
        if isinstance(node, ast.Call) and is_jit(node) and node.args:
            callees += (each for each in evaluator.values(node.args[0], context) if isinstance(each, Code))
    return [(node, context.file) for node, context in callees if isinstance(node, ast.FunctionDef)]


def _jits(function: ast.FunctionDef, file: File) -> Iterator[ast.expr]:
    yield from filter(is_jit, function.decorator_list)
    yield from (call for call in file.calls if is_jit(call) and call.args and last_name(call.args[0]) == function.name)


def _prove(function: ast.FunctionDef, jit: Use, donated: list[str], project: WholeProject) -> None:
    """Raises `Doubt`."""
    if any(each is not jit.node for each in function.decorator_list):
        raise Doubt(f"`{function.name}` has another decorator, which may keep or reuse its arguments")
    match jit.file.parents[jit.node]:
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]) as statement:
            calls = _calls_of(name, Use(statement, jit.file), project, apart_from=jit.node)
        case _:
            raise Doubt(f"the jitted function is passed on at {jit}, so its calls are not in sight")
    sites: dict[ast.Call, list[ast.expr]] = {}
    for call, use in calls.items():
        found = [passed(call, positional_names(function), each) for each in donated]
        sites[call] = [each for each in found if isinstance(each, ast.expr)]
        if len(sites[call]) < len(donated):
            raise Doubt(f"the call at {use} does not spell out its arguments")
    _walk_around(calls, sites, project, ())


def _calls_of(name: str, definition: Use, project: WholeProject, apart_from: ast.AST | None) -> dict[ast.Call, Use]:
    """Raises `Doubt` if the function has any other use."""
    scope, file = definition.scope, definition.file
    if isinstance(file.parents[definition.node], ast.ClassDef):
        raise Doubt(f"`{name}` at {definition} is a method, so its calls are not in sight")
    if scope is file.tree and (export := project.export_of(name, file)):
        raise Doubt(f"`{name}` is exported at {export}, so it may have callers outside the project")
    calls = {}
    for use in project.uses(name, scope, file):
        if use.call:
            calls[use.call] = use
        elif use.file.parents[use.node] is not apart_from:
            raise Doubt(f"`{name}` is passed on at {use}, so its calls are not in sight")
    if not calls:
        raise Doubt(f"the project has no call of `{name}`, so its caller may keep the old value")
    return calls


def _walk_around(
    calls: Mapping[ast.Call, Use],
    sites: Mapping[ast.Call, list[ast.expr]],
    project: WholeProject,
    callees: tuple[ast.AST, ...],
) -> None:
    """Walks each scope that makes one of the calls. Where the state is its parameter, its callers decide."""
    by_scope: dict[tuple[Function | ast.Module, File], list[ast.Call]] = {}
    for call, use in calls.items():
        by_scope.setdefault((use.scope, use.file), []).append(call)
    for (scope, file), own in by_scope.items():
        walk = Walk(project, scope, file, sites)
        try:
            walk.run()
        except Doubt as doubt:
            if not (str(doubt).endswith(FROM_CALLER) and isinstance(scope, ast.FunctionDef)) or scope in callees:
                raise
            _walk_around(_calls_of(scope.name, Use(scope, file), project, None), sites, project, (*callees, scope))
            continue
        if missed := [calls[call] for call in own if call not in walk.followed]:
            raise Doubt(f"tpulint cannot follow the call at {missed[0]}")
