"""Reads source to tell a script's job (training, downloading, logging) from the model that it drives."""

import ast
import re

from tpulint.source.survey import COMPILERS, GRADIENTS
from tpulint.source.syntax import IMPORTS, calls_in, dotted_name, own_nodes, words_in
from tpulint.worker.loading.references import S, ScopedNode, StaticScope

SETTINGS = frozenset(
    {"config", "environ", "set_mesh", "set_logical_axis_rules", "set_global_policy", "set_distribution"}
)
_CHORE = re.compile(r"(^|[._])(tqdm|trange|sleep|save\w*|wandb\.\w+|download\w*|input)$")
_OUTSIDE = re.compile(
    r"urlopen|urlretrieve|requests|socket|\w*download\w*|load_dataset|tfds|from_pretrained|sleep|subprocess|_exit"
)


def called_words(scope: StaticScope, node: ast.AST, position: int) -> set[str]:
    """The words in the code, and in all of the project's that it calls."""
    reached = scope.reach(node, position, through_values=False)
    return {word for code in reached if not isinstance(code.node, IMPORTS) for word in words_in(code.node)}


def calls_compiled_code(scope: StaticScope, node: ast.AST, position: int) -> bool:
    """Whether it calls something that is jitted or takes gradients."""
    return bool(called_words(scope, node, position) & (COMPILERS | GRADIENTS))


def goes_outside(scope: StaticScope, node: ast.AST, position: int) -> bool:
    """Whether it calls something that downloads or waits."""
    return any(map(_OUTSIDE.fullmatch, called_words(scope, node, position)))


def is_job(scope: StaticScope, block: ast.AST, position: int) -> bool:
    """Whether a loop does the script's work, unlike one that fills a table or a list of layers."""
    is_endless = isinstance(block, ast.While) and isinstance(block.test, ast.Constant)
    return is_endless or has_chores(block) or calls_compiled_code(scope, block, position)


def function_of(scope: S, call: ast.AST | None, position: int) -> ScopedNode[S] | None:
    """The project's function that this calls, if it runs as plain Python."""
    found = scope.callee_of(call, position)
    decorators = getattr(found.node, "decorator_list", ()) if found else ()
    return None if any(words_in(decorator) & (COMPILERS | GRADIENTS) for decorator in decorators) else found


def trains(scope: StaticScope, node: ast.AST, position: int) -> bool:
    """Whether it is, or assigns, a call to a function that runs a job in a loop."""
    function = function_of(scope, node.value if isinstance(node, ast.Assign | ast.AnnAssign) else node, position)
    return bool(function and loops_over_a_job(function))


def loops_over_a_job(function: ScopedNode[S], depth: int = 0) -> bool:
    assert isinstance(function.node, ast.FunctionDef)
    home, nodes = function.scope, list(own_nodes(function.node.body))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        return False
    inner = home.enter(function)
    if any(isinstance(node, ast.For | ast.While) and is_job(inner, node, inner.end) for node in nodes):
        return True
    callees = filter(None, (function_of(home, node, home.end) for node in nodes))
    return depth < 2 and any(loops_over_a_job(callee, depth + 1) for callee in callees)


def entered(scope: S, call: ast.AST | None, position: int) -> S | None:
    """The body of the plain Python function that this calls."""
    function = function_of(scope, call, position)
    return scope.enter(function, call, position) if function and isinstance(call, ast.Call) else None


def has_chores(node: ast.AST) -> bool:
    """Whether it shows progress, saves, logs or waits."""
    return any(_CHORE.search(dotted_name(call.func)) for call in calls_in(node))
