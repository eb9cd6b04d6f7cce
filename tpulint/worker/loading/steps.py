"""Cuts a file or a function into steps that can be run one by one, and only when they are needed."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BUILDING_METHOD = re.compile(
    r"append|extend|insert|update(_\w+)?|add(_\w+)?|setdefault|set_\w+|register\w*|pop|remove|sort|reverse|lock"
    r"|unlock|def(jvp|vjp|_\w+)s?|eval|parse_args"
)
_SETTING = re.compile(
    r"\b(config\.(update|parse_flags_with_absl)|DEFINE_\w+|environ\.\w+|putenv|sys\.path\.\w+|set_mesh|setattr"
    r"|use_eager_sharding|\w*register\w*|__all__\.\w+)$"
)
_TRACE_CONTEXT = re.compile(r"mesh|precision|axis_rules|x64|promotion|prng|threefry|sharding", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Step:
    node: ast.stmt
    binds: frozenset[str] = frozenset()
    changes: frozenset[str] = frozenset()
    """Names whose objects it fills in, as `config.width = 300` does."""
    lends: frozenset[str] = frozenset()
    """Names that it hands to a call that is made for its effects, and that may fill them in."""
    conditions: tuple[tuple[ast.expr, bool], ...] = ()
    contexts: tuple[ast.expr, ...] = ()
    """The `with` items around it that change how jax traces."""
    in_main: bool = False
    in_block: bool = False
    """It is from the first pass of a loop or from a `try`, whose whole is a later step."""
    in_loop: bool = False

    @property
    def is_block(self) -> bool:
        return isinstance(self.node, ast.For | ast.While | ast.Try) and not self.is_definition

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, DEFINITIONS + IMPORTS) or _tries_an_import(self.node)

    @property
    def is_setting(self) -> bool:
        """Whether it sets state that no name leads to, such as jax's configuration or a flag."""
        node = self.node
        if isinstance(node, ast.Expr | ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
            callee = dotted(node.value.func)
            if _SETTING.search(callee) and (isinstance(node, ast.Expr) or "DEFINE_" in callee):
                return "atexit" not in callee
        targets = node.targets if isinstance(node, ast.Assign) else []
        return any(isinstance(t, ast.Subscript) and dotted(t.value).endswith("environ") for t in targets)


def dotted(node: ast.AST) -> str:
    """`a.b.c` for that expression, and an empty part for anything that is no name."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def root_name(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those below it, in source order, without the insides of nested scopes."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from own_nodes(child)


def names_in(node: ast.AST) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)}


def _tries_an_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Try) and any(isinstance(statement, IMPORTS) for statement in node.body)


def _bound(node: ast.AST) -> frozenset[str]:
    names = set()
    for child in own_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            names.add(child.id)
        elif isinstance(child, DEFINITIONS):
            names.add(child.name)
        elif isinstance(child, ast.alias) and child.name != "*":
            names.add(child.asname or child.name.partition(".")[0])
    return frozenset(names)


def _changed(node: ast.AST) -> frozenset[str]:
    names = set()
    for child in own_nodes(node):
        if isinstance(child, ast.Attribute | ast.Subscript) and isinstance(child.ctx, ast.Store):
            names.add(root_name(child))
        elif isinstance(child, ast.Expr) and isinstance(child.value, ast.Call):
            callee = child.value.func
            if isinstance(callee, ast.Attribute) and _BUILDING_METHOD.fullmatch(callee.attr):
                names.add(root_name(callee))
    return frozenset(name for name in names if name)


def _is_main_test(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _assignment(target: ast.expr, template: str, value: ast.expr) -> ast.stmt:
    """`target = template`, with `value` for the template's `_`, placed at the value's line."""
    statement = ast.parse(f"_ = {template}").body[0]
    assert isinstance(statement, ast.Assign)
    for node in ast.walk(statement):
        ast.copy_location(node, value)

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return value if node.id == "_" else node

    statement.targets, statement.value = [target], Fill().visit(statement.value)
    return statement


def split_steps(body: Sequence[ast.stmt]) -> list[Step]:
    steps = list(_steps(body, Step(ast.Pass())))
    defined = {name for step in steps if step.is_definition for name in step.binds}
    functions = {step.node.name: step.node for step in steps if isinstance(step.node, ast.FunctionDef)}

    # `os.remove(...)` and `nnx.update(...)` read like methods that fill an object in, but fill in no module.
    packages = {name for step in steps if isinstance(step.node, IMPORTS) for name in step.binds if name.islower()}

    def with_effects(step: Step) -> Step:
        if not isinstance(step.node, ast.Assign):
            step = replace(step, changes=step.changes - packages)
        call = step.node.value if isinstance(step.node, ast.Expr) else None
        if not isinstance(call, ast.Call) or step.in_block or step.is_setting or step.changes:
            return step
        given = [getattr(call.func, "value", call), *call.args, *(keyword.value for keyword in call.keywords)]
        nodes = ast.walk(functions.get(dotted(call.func), call))
        return replace(
            step,
            binds=frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names),
            lends=frozenset(node.id for node in given if isinstance(node, ast.Name)) - defined,
        )

    return [with_effects(step) for step in steps]


def _steps(body: Sequence[ast.stmt], around: Step) -> Iterator[Step]:
    for node in body:
        if isinstance(node, ast.If) and _is_main_test(node.test):
            yield from _steps(node.body, replace(around, in_main=True))
            yield from _steps(node.orelse, around)
        elif isinstance(node, ast.If):
            for branch, taken in ((node.body, True), (node.orelse, False)):
                yield from _steps(branch, replace(around, conditions=(*around.conditions, (node.test, taken))))
        elif isinstance(node, ast.With):
            items = [(item.optional_vars, item.context_expr) for item in node.items]
            kept = tuple(value for _, value in items if _TRACE_CONTEXT.search(ast.unparse(value)))
            entries = [
                _assignment(name, "_" if value in kept else "_.__enter__()", value) for name, value in items if name
            ]
            yield from _steps(entries, around)
            yield from _steps(node.body, replace(around, contexts=around.contexts + kept))
        else:
            step = replace(around, node=node, binds=_bound(node), changes=_changed(node))
            if step.is_block:
                assert isinstance(node, ast.For | ast.While | ast.Try)
                first = [_assignment(node.target, "next(iter(_))", node.iter)] if isinstance(node, ast.For) else []
                yield from _steps(
                    [*first, *node.body],
                    replace(around, in_block=True, in_loop=around.in_loop or not isinstance(node, ast.Try)),
                )
            yield replace(step, changes=frozenset()) if step.in_block else step
