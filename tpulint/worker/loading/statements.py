"""Splits a file or a function into statements that can be run one by one, and only when they are needed."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tpulint.source.bindings import bound_names
from tpulint.source.syntax import DEFINITIONS, IMPORTS, dotted_name, is_main_guard, last_name, own_nodes, root_name

POLICY_SETTERS = frozenset({"set_global_policy", "set_dtype_policy"})
"""Of Keras. They change no name's object, so that looking a name up never runs one."""
_BUILDING_METHOD = re.compile(
    r"append|extend|insert|update(_\w+)?|add(_\w+)?|setdefault|set_\w+|register\w*|pop|remove|sort|reverse|lock"
    r"|unlock|def(jvp|vjp|_\w+)s?|eval|parse_args|build"
)
_SETTING = re.compile(
    r"\b(config\.(update|parse_flags_with_absl)|DEFINE_\w+|environ\.\w+|putenv|sys\.path\.\w+|set_mesh|setattr"
    r"|use_eager_sharding|\w*register\w*|__all__\.\w+"
    r"|set_(global_policy|dtype_policy|floatx|image_data_format|distribution)|(en|dis)able_flash_attention)$"
)
_TRACE_CONTEXT = re.compile(
    r"mesh|precision|axis_rules|x64|promotion|prng|threefry|sharding|RematScope|(distribution|parallel)\w*\.scope",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Statement:
    """One statement, taken out of the `if`, `with` and loop blocks around it, with the names that it affects."""

    node: ast.stmt
    binds: frozenset[str] = frozenset()
    changes: frozenset[str] = frozenset()
    """Names whose objects it mutates, as `config.width = 300` does."""
    lends: frozenset[str] = frozenset()
    """Names that it passes to a bare call, such as `setup(config)`, which may mutate them."""
    conditions: tuple[tuple[ast.expr, bool], ...] = ()
    contexts: tuple[ast.expr, ...] = ()
    """The `with` items around it that change how jax traces."""
    in_main: bool = False
    in_block: bool = False
    """It is from the body of a loop, as its first iteration, or of a `try`. The whole block follows it."""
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
            callee = dotted_name(node.value.func)
            if _SETTING.search(callee) and (isinstance(node, ast.Expr) or "DEFINE_" in callee):
                return "atexit" not in callee
        targets = node.targets if isinstance(node, ast.Assign) else []
        return any(isinstance(t, ast.Subscript) and dotted_name(t.value).endswith("environ") for t in targets)


def _tries_an_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Try) and any(isinstance(statement, IMPORTS) for statement in node.body)


def _changed(node: ast.AST) -> frozenset[str]:
    names = set()
    for child in own_nodes([node]):
        if isinstance(child, ast.Attribute | ast.Subscript) and isinstance(child.ctx, ast.Store):
            names.add(root_name(child))
        elif isinstance(child, ast.Expr) and isinstance(child.value, ast.Call):
            callee = child.value.func
            is_method = isinstance(callee, ast.Attribute) and _BUILDING_METHOD.fullmatch(callee.attr)
            if is_method and last_name(callee) not in POLICY_SETTERS:
                names.add(root_name(callee))
    return frozenset(names - {""})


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


def split_statements(body: Sequence[ast.stmt]) -> list[Statement]:
    statements = list(_flattened(body, Statement(ast.Pass())))
    defined = {name for statement in statements if statement.is_definition for name in statement.binds}
    functions = {
        statement.node.name: statement.node for statement in statements if isinstance(statement.node, ast.FunctionDef)
    }

    # `os.remove(...)` and `nnx.update(...)` read like methods that mutate their object, but mutate no module.
    packages = {
        name
        for statement in statements
        if isinstance(statement.node, IMPORTS)
        for name in statement.binds
        if name.islower()
    }

    def with_effects(statement: Statement) -> Statement:
        if not isinstance(statement.node, ast.Assign):
            statement = replace(statement, changes=statement.changes - packages)
        call = statement.node.value if isinstance(statement.node, ast.Expr) else None
        if not isinstance(call, ast.Call) or statement.in_block or statement.is_setting or statement.changes:
            return statement
        given = [getattr(call.func, "value", call), *call.args, *(keyword.value for keyword in call.keywords)]
        nodes = ast.walk(functions.get(dotted_name(call.func), call))
        return replace(
            statement,
            binds=frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names),
            lends=frozenset(node.id for node in given if isinstance(node, ast.Name)) - defined,
        )

    return [with_effects(statement) for statement in statements]


def _flattened(body: Sequence[ast.stmt], around: Statement) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, ast.If) and is_main_guard(node):
            yield from _flattened(node.body, replace(around, in_main=True))
            yield from _flattened(node.orelse, around)
        elif isinstance(node, ast.If):
            for branch, taken in ((node.body, True), (node.orelse, False)):
                yield from _flattened(branch, replace(around, conditions=(*around.conditions, (node.test, taken))))
        elif isinstance(node, ast.With):
            items = [(item.optional_vars, item.context_expr) for item in node.items]
            kept = tuple(value for _, value in items if _TRACE_CONTEXT.search(ast.unparse(value)))
            entries = [
                _assignment(name, "_" if value in kept else "_.__enter__()", value) for name, value in items if name
            ]
            yield from _flattened(entries, around)
            yield from _flattened(node.body, replace(around, contexts=around.contexts + kept))
        else:
            statement = replace(around, node=node, binds=frozenset(bound_names([node]) - {"*"}), changes=_changed(node))
            if statement.is_block:
                assert isinstance(node, ast.For | ast.While | ast.Try)
                first = [_assignment(node.target, "next(iter(_))", node.iter)] if isinstance(node, ast.For) else []
                yield from _flattened(
                    [*first, *node.body],
                    replace(around, in_block=True, in_loop=around.in_loop or not isinstance(node, ast.Try)),
                )
            yield replace(statement, changes=frozenset()) if statement.in_block else statement
