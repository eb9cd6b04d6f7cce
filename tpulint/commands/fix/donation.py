"""Adds `donate_argnums` to a jit, for the arguments whose old value nothing can read after the call."""

import ast
from collections import Counter
from collections.abc import Iterator

from tpulint.commands.fix.edits import Edit
from tpulint.ir.program import Frame
from tpulint.source.bindings import bindings_in, parameters
from tpulint.source.module import File
from tpulint.source.syntax import Function, last_name
from tpulint.static.origins.arguments import passed
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.values import Code, Context

_KEEPS_NOTHING = ("print", "float", "int", "len", "init", "block_until_ready")
"""Calls whose result holds none of their argument's arrays."""


def donation_edit(anchor: Frame, names: list[str], project: ProjectFiles) -> Edit | None:
    """`anchor` is the function's definition, or a call of it."""
    functions = _functions_at(anchor, project)
    jits = list(_jits(*functions[0])) if len(functions) == 1 else []
    if len(jits) != 1:
        return None
    ((function, file),) = functions
    ((jit, name),), order = jits, list(parameters(function))
    if any((keyword.arg or "donate").startswith("donate") for keyword in getattr(jit, "keywords", ())):
        return None
    files = [each for ring in project.files_mentioning(name, file) for each in ring]
    uses = [
        (node, each) for each in files for node in each.parents if _is_read(node, name) and _may_be_ours(node, each)
    ]
    dead = [order.index(each) for each in names if each in order and _is_dead_everywhere(uses, order, each)]
    text = str(dead[0]) if len(dead) == 1 else str(tuple(sorted(dead)))
    return Edit(file.frame(jit), "keyword", f"donate_argnums={text}") if dead else None


def _functions_at(anchor: Frame, project: ProjectFiles) -> list[tuple[ast.FunctionDef, File]]:
    file, evaluator = project.file(anchor.path), Evaluator(project, None)
    defined = [(n, file) for n in file.parents if isinstance(n, ast.FunctionDef) and n.lineno == anchor.line]
    call = file.node_at(anchor)
    if defined or not isinstance(call, ast.Call):
        return defined
    callees = [each for each in evaluator.values(call.func, Context(file)) if isinstance(each, Code)]
    for node, context in list(callees):
        if isinstance(node, ast.Call) and _is_jit(node) and node.args:
            callees += (each for each in evaluator.values(node.args[0], context) if isinstance(each, Code))
    return [(node, context.file) for node, context in callees if isinstance(node, ast.FunctionDef)]


def _is_jit(node: ast.expr) -> bool:
    callee = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Call) and last_name(callee) == "partial" and node.args:
        callee = node.args[0]
    return ast.unparse(callee) in ("jax.jit", "jit")


def _jits(function: ast.FunctionDef, file: File) -> Iterator[tuple[ast.expr, str]]:
    """Each with the name that the jitted function goes by."""
    yield from ((node, function.name) for node in function.decorator_list if _is_jit(node))
    for call in file.calls:
        if _is_jit(call) and call.args and _is_read(call.args[0], function.name):
            parent = file.parents[call]
            name = last_name(parent.targets[0]) if isinstance(parent, ast.Assign) else ""
            yield call, name if name != function.name else ""


def _is_read(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load) and last_name(node) == name


def _may_be_ours(node: ast.AST, file: File) -> bool:
    """`state.step` is no use of the function `step`, but `train.step` and `self.step` may be."""
    if not isinstance(node, ast.Attribute) or getattr(file.parents[node], "func", None) is node:
        return True
    owners = bindings_in(file.tree).get(ast.unparse(node.value), ())
    return last_name(node.value) == "self" or any(isinstance(each, ast.Import | ast.ImportFrom) for each, _ in owners)


def _is_dead_everywhere(uses: list[tuple[ast.AST, File]], order: list[str], parameter: str) -> bool:
    """Every use must be a statement such as `state, loss = step(state, batch)`."""
    for node, file in uses:
        call = file.parents[node]
        statement = file.parents.get(call)
        if not (isinstance(call, ast.Call) and call.func is node and isinstance(statement, ast.Assign)):
            return False
        argument = passed(call, order, parameter)
        rebound = {each.id for target in statement.targets for each in ast.walk(target) if isinstance(each, ast.Name)}
        if not (
            isinstance(argument, ast.Name) and argument.id in rebound and _has_one_owner(argument, statement, file)
        ):
            return False
    return bool(uses)


def _has_one_owner(name: ast.Name, statement: ast.Assign, file: File) -> bool:
    """Whether the variable's arrays are neither a caller's, nor kept by another variable, nor taken from one."""
    around = list(file.around(statement))
    scope = next(node for node in around if isinstance(node, Function | ast.Module))
    loops = [node for node in around[: around.index(scope)] if isinstance(node, ast.For | ast.While)]
    region = loops[-1] if loops else statement
    if isinstance(scope, Function) and name.id in parameters(scope):
        return False
    for read in _reads(name.id, scope):
        is_deferred = next(node for node in file.around(read) if isinstance(node, Function | ast.Module)) is not scope
        is_after = read.lineno > (region.end_lineno or 0)
        if read is not name and (is_deferred or not is_after) and _is_kept(read, statement, file):
            return False
    made = [value for value, _ in bindings_in(scope).get(name.id, ()) if value is not statement.value]
    if any(_holds_twice(value, file) for value in made):
        return False
    sources = {held.partition(".")[0] for value in made for held in _held_names(value)} - {name.id}
    late = (read for each in sources for read in _reads(each, scope) if read.lineno >= region.lineno)
    is_borrowed = isinstance(scope, Function) and not sources.isdisjoint(parameters(scope))
    return bool(made) and not any(late) and not is_borrowed


def _reads(name: str, node: ast.AST) -> Iterator[ast.Name]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and _is_read(child, name):
            yield child
        elif not (isinstance(child, Function) and (name in parameters(child) or name in bindings_in(child))):
            yield from _reads(name, child)


def _is_kept(read: ast.Name, step: ast.Assign, file: File) -> bool:
    """Another argument of the `step` itself counts, since jax refuses to read a buffer that the call donates."""
    for node in file.around(read):
        if isinstance(node, ast.Compare | ast.JoinedStr) or last_name(getattr(node, "func", node)) in _KEEPS_NOTHING:
            return False
        if isinstance(node, ast.stmt):
            targets = node.targets if isinstance(node, ast.Assign) else []
            return node is step or [ast.unparse(target) for target in targets] != [read.id]
    return True


def _holds_twice(value: ast.AST, file: File) -> bool:
    """As `State(params=w, ema=w)` does. jax refuses to donate a buffer twice, and no trace shows that."""
    constants = {
        name
        for name, bindings in bindings_in(file.tree).items()
        if all(isinstance(node, ast.Constant | ast.Import | ast.ImportFrom) for node, _ in bindings)
    }
    counts = Counter(held for held in _held_names(value) if held.partition(".")[0] not in constants)
    return any(count > 1 for count in counts.values())


def _held_names(value: ast.AST) -> Iterator[str]:
    """The variables, or their parts after a dot, whose arrays the value may be made of."""
    if isinstance(value, ast.Name):
        yield value.id
    elif isinstance(value, ast.Subscript):
        yield from (f"{held}.{ast.unparse(value.slice)}" for held in _held_names(value.value))
    elif isinstance(value, ast.Attribute):
        yield from (f"{held}.{value.attr}" for held in _held_names(value.value))
    elif isinstance(value, ast.Call):
        callee = ast.unparse(value.func)
        if "init" not in callee and "random" not in callee and not callee.endswith(("zeros", "ones", "zeros_like")):
            kept = (keyword.value for keyword in value.keywords if keyword.arg not in ("apply_fn", "tx", "dtype"))
            yield from (name for argument in (*value.args, *kept) for name in _held_names(argument))
    else:
        yield from (name for child in ast.iter_child_nodes(value) for name in _held_names(child))
