"""What a call gives and keeps. The project's own functions are walked, and libraries are known from a table."""

import ast
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from tpulint.commands.fix.ownership.expressions import Expressions
from tpulint.commands.fix.ownership.initializers import doubt_about_init
from tpulint.commands.fix.ownership.libraries import Effect, function_effect, method_effect
from tpulint.commands.fix.ownership.values import (
    ANY,
    JITTED,
    NOTHING,
    Definition,
    Held,
    Jitted,
    Scope,
    Value,
    common,
    fresh,
    is_array,
    leaves,
    placed,
    union,
)
from tpulint.commands.fix.uses import Doubt, WholeProject
from tpulint.source.bindings import parameters, positional_names
from tpulint.source.module import File
from tpulint.source.resolver import FRAMEWORKS, Library, Symbol
from tpulint.source.syntax import Function, dotted_name, last_name, own_nodes

_STATIC_FIELDS = ("apply_fn", "tx", "dtype")
"""They are no part of a pytree's arrays."""
_RECORDS = ("NamedTuple", "PyTreeNode", "TrainState", "Module", "dataclass")
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__", "__setattr__", "__getattr__"}


class Arguments(NamedTuple):
    node: ast.Call
    positional: list[Value]
    named: list[tuple[str | None, Value]]

    @property
    def data(self) -> list[Value]:
        return [*self.positional, *(value for name, value in self.named if name not in _STATIC_FIELDS)]

    @property
    def keywords(self) -> set[str | None]:
        return {name for name, _ in self.named}

    @property
    def is_unpacked(self) -> bool:
        return None in self.keywords or ast.Starred in map(type, self.node.args)


def is_jit(node: ast.expr) -> bool:
    callee = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Call) and last_name(callee) == "partial" and node.args:
        callee = node.args[0]
    return ast.unparse(callee) in ("jax.jit", "jit")


class Calls(Expressions):
    def __init__(self, project: WholeProject, scope: Scope, sites: Mapping[ast.Call, list[ast.expr]]) -> None:
        """`sites` has the calls of the jitted function, each with the arguments that it would donate."""
        super().__init__(project, scope)
        self._sites = sites
        self.followed: set[ast.Call] = set()
        """The sites that were reached, and the calls whose function was walked."""

    @abstractmethod
    def result_of(self, function: Function, home: Definition, given: Mapping[str, Value]) -> Value | None:
        """None if it is not walked."""

    @abstractmethod
    def may_raise(self) -> None: ...

    def call(self, node: ast.Call) -> Value:
        callee = node.func.value if isinstance(node.func, ast.Attribute) else node.func
        operands = [*node.args, *(keyword.value for keyword in node.keywords)]
        owner, *values = self.values([callee, *operands])
        if node in self._sites:
            return self._donating(node, dict(zip(operands, values)))
        named = [(keyword.arg, value) for keyword, value in zip(node.keywords, values[len(node.args) :])]
        arguments = Arguments(node, values[: len(node.args)], named)
        if isinstance(node.func, ast.Attribute):
            return self._method(owner, node.func.attr, arguments)
        return self._apply(owner, arguments)

    def _donating(self, node: ast.Call, operands: dict[ast.expr, Value]) -> Value:
        where, donated = self.at(node), self._sites[node]
        for argument in donated:
            value, shown = operands[argument], f"`{ast.unparse(argument)}` at {where}"
            if why := self.heap.why_kept(value):
                raise Doubt(f"{shown} {why}")
            for name in sorted(held.origin.name for held in value if isinstance(held.origin, Library)):
                if name.partition(".")[0] not in FRAMEWORKS:
                    raise Doubt(f"{shown} comes from `{name.removeprefix('builtins.')}`, which tpulint cannot follow")
            for other, held in operands.items():
                if other is not argument and common(value, held):
                    raise Doubt(f"{shown} may share an array with the argument `{ast.unparse(other)}`")
        gone = union(operands[argument] for argument in donated)
        self.heap.donate(gone, where)
        self.donations.append((gone, where))
        self.followed.add(node)
        # A step that fails has consumed its arguments all the same.
        self.may_raise()
        return fresh()

    def _apply(self, callee: Value, arguments: Arguments) -> Value:
        results = [self._apply_one(held, arguments) for held in callee]
        return union(results) if results else self._unknown(arguments)

    def _apply_one(self, callee: Held, arguments: Arguments) -> Value:
        match None if callee.place or callee.path else callee.origin:
            case Jitted():
                return fresh()
            case Library(name=name):
                if name in ("builtins.locals", "builtins.globals", "builtins.eval", "builtins.exec"):
                    raise Doubt(f"`{ast.unparse(arguments.node)}` at {self.at(arguments.node)} can read any variable")
                return self._with_effect(function_effect(name, arguments.keywords), arguments)
            case Definition(node=ast.ClassDef() as kind, file=file):
                return self._record(arguments) if self._is_record(kind, file, set()) else self._unknown(arguments)
            case Definition(node=ast.FunctionDef() | ast.Lambda() as function) as home:
                return self._walked(function, home, arguments)
        return self._unknown(arguments)

    def _method(self, owner: Value, name: str, arguments: Arguments) -> Value:
        origins = [held.origin for held in owner if not held.place]
        if origins and all(isinstance(each, File | Library) for each in origins):
            return self._apply(self.attribute(owner, name), arguments)
        match origins:
            case [Definition(node=ast.ClassDef() as kind, file=file)] if name == "create":
                return self._record(arguments) if self._is_record(kind, file, {name}) else self._unknown(arguments)
        is_builtin = is_array(owner) or all(held.kind == "container" for held in owner if not held.place)
        effect = method_effect(name, arguments.keywords)
        if not (origins and is_builtin) and self.project.matching(rf"^\s+def {name}\("):
            # It may be the project's own method of that name.
            effect = None
        if name == "copy" and is_array(owner):
            effect = "array"
        if effect == "stores":
            self.heap.store(owner, stored := self._pytree(arguments), self.at(arguments.node))
            return placed(owner, ANY) | stored | fresh()
        return self._with_effect(effect, arguments._replace(positional=[owner, *arguments.positional]))

    def _with_effect(self, effect: Effect | None, arguments: Arguments) -> Value:
        first = next(iter(arguments.data), NOTHING)
        match effect:
            case "reads":
                return NOTHING
            case "array":
                return fresh("array")
            case "new":
                return self._initialised(arguments)
            case "same":
                return first
            case "view":
                return fresh("array") | leaves(
                    union(arguments.positional[:1] if _is_shaping(arguments) else arguments.data)
                )
            case "holds":
                return self._record(arguments)
            case "container":
                return fresh("container") | self._pytree(arguments)
            case "jit":
                return JITTED
            case "copy" if not common(first, self.heap.repeated):
                return fresh()
            case "map" if len(arguments.positional) > 1 and not arguments.named:
                each = arguments._replace(positional=list(map(leaves, arguments.positional[1:])))
                return fresh() | placed(self._apply(first, each), ANY)
        return self._unknown(arguments)

    def _pytree(self, arguments: Arguments) -> Value:
        return self.heap.pytree(((ANY, value) for value in arguments.data), self.at(arguments.node))

    def _record(self, arguments: Arguments) -> Value:
        return self._initialised(arguments) | self._pytree(arguments)

    def _initialised(self, arguments: Arguments) -> Value:
        """`TrainState.create` calls the optimizer's `init`."""
        runs_init = last_name(arguments.node.func) in ("init", "create")
        return self.heap.foreign(self._init_doubt) if runs_init and self._init_doubt else fresh()

    @cached_property
    def _init_doubt(self) -> str:
        return doubt_about_init(self.project)

    def _unknown(self, arguments: Arguments) -> Value:
        call = f"`{dotted_name(arguments.node.func, lambda _: '...')}` at {self.at(arguments.node)}"
        given = union([*arguments.positional, *(value for _, value in arguments.named)])
        self.heap.keep(given, f"is passed to {call}, which may keep it")
        return self.heap.foreign(f"comes from {call}, which may give the same arrays to others")

    def _is_record(self, kind: ast.ClassDef, file: File, methods: set[str]) -> bool:
        """Whether an instance holds its arguments and no other array, and none of these methods is the project's."""
        for member in kind.body:
            if getattr(member, "name", "") in _CONSTRUCTORS | methods:
                return False
            default = member.value if isinstance(member, ast.AnnAssign) else None
            if default and not self._is_plain_default(default, file):
                return False
        if not all(last_name(getattr(each, "func", each)).endswith("dataclass") for each in kind.decorator_list):
            return False
        bases = [self.project.resolve(file, dotted_name(base)) for base in kind.bases]
        return all(bases) and all(
            self._is_record(base.statement, base.file, methods)
            if isinstance(base, Symbol) and isinstance(base.statement, ast.ClassDef) and base.statement is not kind
            else isinstance(base, Library) and base.name.endswith(_RECORDS)
            for found in bases
            for base in found
        )

    def _is_plain_default(self, node: ast.expr, file: File) -> bool:
        """An array there would be shared by every instance."""
        if isinstance(node, ast.Call) and last_name(node.func) == "field":
            return all(isinstance(keyword.value, ast.Constant) for keyword in node.keywords)
        found = self.project.resolve(file, dotted_name(node))
        return isinstance(node, ast.Constant) or (bool(found) and all(isinstance(each, Library) for each in found))

    def _walked(self, function: ast.FunctionDef | ast.Lambda, home: Definition, arguments: Arguments) -> Value:
        decorators = getattr(function, "decorator_list", [])
        if decorators and is_jit(decorators[0]):
            return fresh()
        is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own_nodes(ast.iter_child_nodes(function)))
        given = {
            **dict(zip(positional_names(function), arguments.positional)),
            **{k: v for k, v in arguments.named if k},
        }
        is_plain = len(given) == len(arguments.positional) + len(arguments.named) and not arguments.is_unpacked
        if decorators or is_generator or not is_plain or not given.keys() <= parameters(function).keys():
            return self._unknown(arguments)
        defaults = {name: NOTHING for name, value in parameters(function).items() if isinstance(value, ast.Constant)}
        result = self.result_of(function, home, defaults | given)
        if result is None:
            return self._unknown(arguments)
        self.followed.add(arguments.node)
        return result


def _is_shaping(arguments: Arguments) -> bool:
    """Whether the arguments after the first give only a shape or a dtype."""
    return last_name(arguments.node.func) in ("astype", "asarray", "reshape", "transpose", "broadcast_to")
