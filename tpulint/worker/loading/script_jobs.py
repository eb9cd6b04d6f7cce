"""Reads source to tell a script's job (training, downloading, logging) from the model that it drives."""

import ast
import re
from typing import TYPE_CHECKING

from tpulint.worker.loading.references import References, Source, words_in
from tpulint.worker.loading.steps import IMPORTS, dotted, own_nodes

if TYPE_CHECKING:
    from tpulint.worker.loading.scope import Scope

COMPILERS = frozenset({"jit", "pjit", "pmap", "filter_jit", "filter_pmap"})
GRADIENTS = frozenset({"grad", "value_and_grad", "filter_grad", "filter_value_and_grad"})
_CHORE = re.compile(r"(^|[._])(tqdm|trange|sleep|save\w*|wandb\.\w+|download\w*|input)$")
_OUTSIDE = re.compile(
    r"urlopen|urlretrieve|requests|socket|\w*download\w*|load_dataset|tfds|from_pretrained|sleep|subprocess|_exit"
)


class JobReader(References):
    def _called_words(self, node: ast.AST, position: int) -> set[str]:
        """The words in the code, and in all of the project's that it calls."""
        sources = self.reach(node, position, through_values=False)
        return {word for source in sources if not isinstance(source.node, IMPORTS) for word in words_in(source.node)}

    def calls_compiled_code(self, node: ast.AST, position: int) -> bool:
        """Whether it calls something that is jitted or takes gradients."""
        return bool(self._called_words(node, position) & (COMPILERS | GRADIENTS))

    def calls_jitted_code(self, node: ast.AST, position: int) -> bool:
        return bool(self._called_words(node, position) & COMPILERS)

    def calls_settings(self, node: ast.AST, position: int) -> bool:
        return bool(self._called_words(node, position) & {"config", "environ", "set_mesh", "set_logical_axis_rules"})

    def goes_outside(self, node: ast.AST, position: int) -> bool:
        """Whether it calls something that downloads or waits."""
        return any(map(_OUTSIDE.fullmatch, self._called_words(node, position)))

    def is_job(self, block: ast.AST, position: int) -> bool:
        """Whether a loop does the script's work, unlike one that fills a table or a list of layers."""
        return (
            (isinstance(block, ast.While) and isinstance(block.test, ast.Constant))
            or has_chores(block)
            or self.calls_compiled_code(block, position)
        )

    def function_of(self, call: ast.AST, position: int) -> Source | None:
        """The project's function that this calls, if it runs as plain Python."""
        found = self.callee_of(call, position)
        decorators = getattr(found.node, "decorator_list", ()) if found else ()
        return None if any(words_in(decorator) & (COMPILERS | GRADIENTS) for decorator in decorators) else found

    def trains(self, node: ast.AST, position: int) -> bool:
        """Whether it is, or assigns, a call to a function that runs a job in a loop."""
        call = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else node
        function = self.function_of(call, position) if call else None
        return bool(function and function.scope.reader.loops_over_a_job(function.node))

    def loops_over_a_job(self, function: ast.AST, depth: int = 0) -> bool:
        assert isinstance(function, ast.FunctionDef)
        nodes = [node for statement in function.body for node in own_nodes(statement)]
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
            return False
        inner = self._scope.reader.enter(Source(self._scope, function, 0), None, 0).reader
        if any(isinstance(node, ast.For | ast.While) and inner.is_job(node, len(inner._scope.steps)) for node in nodes):
            return True
        callees = filter(None, (self.function_of(node, len(self._scope.steps)) for node in nodes))
        return depth < 2 and any(callee.scope.reader.loops_over_a_job(callee.node, depth + 1) for callee in callees)

    def result_of(self, call: ast.AST, position: int) -> "tuple[Scope, ast.expr, int]":
        """What a training function returns, as an expression, so that its loop need not run."""
        function = self.function_of(call, position)
        assert function and isinstance(call, ast.Call)
        scope = self.enter(function, call, position)
        for index, step in reversed(list(enumerate(scope.steps))):
            if isinstance(step.node, ast.Return) and step.node.value:
                return scope, step.node.value, index
        return scope, ast.Constant(None), len(scope.steps)

    def entered(self, statement: ast.AST, position: int) -> "Scope | None":
        """The body of the function that a bare call, such as `setup(config)`, runs for its effects."""
        call = statement.value if isinstance(statement, ast.Expr) else None
        function = self.function_of(call, position) if call else None
        return self.enter(function, call, position) if function and isinstance(call, ast.Call) else None


def has_chores(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Call) and _CHORE.search(dotted(child.func)) for child in ast.walk(node))
