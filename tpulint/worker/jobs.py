"""Reads source to tell a script's job (training, downloading, logging) from the model that it drives."""

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tpulint.worker.steps import IMPORTS, dotted, names_in, own_nodes

if TYPE_CHECKING:
    from tpulint.worker.scope import Scope

COMPILERS = frozenset({"jit", "pjit", "pmap", "filter_jit", "filter_pmap"})
GRADIENTS = frozenset({"grad", "value_and_grad", "filter_grad", "filter_value_and_grad"})
_CHORE = re.compile(r"(^|[._])(print|tqdm|trange|sleep|save\w*|log(ging|ger)\.\w+|wandb\.\w+|download\w*|input)$")
_OUTSIDE = re.compile(
    r"urlopen|urlretrieve|requests|socket|\w*download|download\w*|load_dataset|tfds|from_pretrained|sleep|subprocess|_exit"
)
_DEEPEST = 6


class Source(NamedTuple):
    """A piece of code, and the place from which its names are looked up."""

    scope: "Scope"
    node: ast.AST
    position: int


def words_in(node: ast.AST) -> set[str]:
    """The names and attributes that the code spells out, with imports under their original names."""
    return {
        getattr(child, "attr", None) or getattr(child, "id", None) or getattr(child, "name", "")
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.Attribute | ast.alias)
    }


class JobReader:
    def __init__(self, scope: "Scope") -> None:
        self._scope = scope
        self._entered: dict[ast.Call, Scope] = {}

    def origins(self, name: str, position: int) -> list[Source]:
        """The statements or the argument that may have set a name, latest first."""
        scope = self._scope
        setters = [index for index in scope.setters.get(name, ()) if name in scope.steps[index].binds]
        if found := [index for index in setters if index < position and not scope.steps[index].is_block]:
            return [Source(scope, scope.steps[index].node, index) for index in reversed(found)]
        if name in scope.arguments:
            argument = scope.arguments[name]
            return [Source(*argument)] if argument else []
        return scope.parent.reader.origins(name, len(scope.parent.steps)) if scope.parent else []

    def reach(self, node: ast.AST, position: int, *, through_values: bool = True) -> Iterator[Source]:
        """The code, then the definitions of the names that it uses, and of those that they use."""
        pending, seen = [(Source(self._scope, node, position), 0)], {node}
        while pending:
            source, depth = pending.pop(0)
            yield source
            at = len(source.scope.steps) if isinstance(source.node, ast.FunctionDef) else source.position
            names = names_in(source.node) if through_values else _called_names(source.node)
            for name in sorted(names) if depth < _DEEPEST else ():
                for origin in source.scope.reader.origins(name, at):
                    origin = _imported_definition(origin, name) or origin
                    if origin.node not in seen:
                        seen.add(origin.node)
                        if not isinstance(origin.node, ast.ClassDef):
                            pending.append((origin, depth + 1))

    def calls_compiled_code(self, node: ast.AST, position: int) -> bool:
        """Whether it calls something that is jitted or takes gradients."""
        sources = self.reach(node, position, through_values=False)
        return any(words_in(s.node) & (COMPILERS | GRADIENTS) for s in sources if not isinstance(s.node, IMPORTS))

    def calls_jitted_code(self, callee: ast.expr, position: int) -> bool:
        sources = self.reach(ast.Call(callee, [], []), position, through_values=False)
        return any(words_in(source.node) & COMPILERS for source in sources if not isinstance(source.node, IMPORTS))

    def goes_outside(self, node: ast.AST, position: int) -> bool:
        """Whether it calls something that downloads or waits."""
        sources = self.reach(node, position, through_values=False)
        return any(
            _OUTSIDE.fullmatch(word) for s in sources if not isinstance(s.node, IMPORTS) for word in words_in(s.node)
        )

    def is_job(self, block: ast.AST, position: int) -> bool:
        """Whether a loop does the script's work, unlike one that fills a table or a list of layers."""
        return (
            (isinstance(block, ast.While) and isinstance(block.test, ast.Constant))
            or has_chores(block)
            or self.calls_compiled_code(block, position)
        )

    def function_of(self, call: ast.AST, position: int, *, compiled_too: bool = False) -> Source | None:
        """The function of the project that this calls."""
        if not isinstance(call, ast.Call):
            return None
        name, _, attribute = dotted(call.func).partition(".")
        for origin in self.origins(name, position)[:1]:
            found = _imported_definition(origin, name, attribute) or (None if attribute else origin)
            if found and isinstance(found.node, ast.FunctionDef) and (compiled_too or not is_compiled(found.node)):
                return found
        return None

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

    def enter(self, function: Source, call: ast.Call | None, position: int) -> "Scope":
        """The function's body as a scope of its own, with the call's arguments still unevaluated."""
        if call in self._entered:
            return self._entered[call]
        node, home = function.node, function.scope
        assert isinstance(node, ast.FunctionDef)
        positional = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
        keyword = [parameter.arg for parameter in node.args.kwonlyargs]
        defaults = [*zip(reversed(positional), reversed(node.args.defaults)), *zip(keyword, node.args.kw_defaults)]
        arguments: dict[str, tuple[Scope, ast.expr, int] | None] = dict.fromkeys(positional + keyword)
        arguments.update((name, (home, value, function.position)) for name, value in defaults if value)
        if call:
            for name, value in zip(positional, call.args):
                if isinstance(value, ast.Starred):
                    break
                arguments[name] = self._scope, value, position
            arguments.update((item.arg, (self._scope, item.value, position)) for item in call.keywords if item.arg)
        scope = type(home)(node.body, home.path, home.workshop, home.namespace, home, arguments)
        if call:
            self._entered[call] = scope
        return scope

    def result_of(self, call: ast.AST, position: int) -> "tuple[Scope, ast.expr, int]":
        """What a training function returns, as an expression, so that its loop need not run."""
        function = self.function_of(call, position)
        assert function and isinstance(call, ast.Call)
        scope = self.enter(function, call, position)
        for index, step in reversed(list(enumerate(scope.steps))):
            if isinstance(step.node, ast.Return) and step.node.value:
                return scope, step.node.value, index
        return scope, ast.Constant(None), len(scope.steps)


def has_chores(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Call) and _CHORE.search(dotted(child.func)) for child in ast.walk(node))


def is_compiled(function: ast.FunctionDef) -> bool:
    return any(words_in(decorator) & (COMPILERS | GRADIENTS) for decorator in function.decorator_list)


def _called_names(node: ast.AST) -> set[str]:
    calls = (child for child in ast.walk(node) if isinstance(child, ast.Call))
    return {call.func.id for call in calls if isinstance(call.func, ast.Name)}


def _imported_definition(origin: Source, name: str, attribute: str = "") -> Source | None:
    """Follows an import to the statement that sets the name in another file of the project."""
    if not isinstance(origin.node, IMPORTS):
        return None
    from tpulint.worker.loader import scope_of

    try:
        value = origin.scope.run(origin.position)[name]
    except (Exception, SystemExit):
        return None
    scope = scope_of(value)
    original = attribute or next((a.name for a in origin.node.names if (a.asname or a.name) == name), name)
    found = scope.reader.origins(original, len(scope.steps)) if scope else []
    return found[0] if found else None
