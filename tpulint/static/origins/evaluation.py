"""Every value that an expression may have. Where the trace shows the callers, only their arguments count."""

import ast
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from tpulint.source.bindings import bindings_in, imports_in, parameters, positional_names
from tpulint.source.module import File
from tpulint.source.resolver import FRAMEWORKS, Library, Referent, Symbol
from tpulint.source.syntax import IMPORTS, Function, last_name, own_nodes
from tpulint.static.origins.arguments import (
    calls_of,
    default_in,
    fields,
    is_module,
    names_of_flag,
    passed,
    sections_around,
    settings_named,
)
from tpulint.static.origins.entries import Entry, Layer, telling
from tpulint.static.origins.overrides import Overrides
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.values import (
    ARITHMETIC,
    Code,
    Context,
    Instance,
    Keys,
    Listed,
    Number,
    Section,
    Value,
    computed,
)

_MOST_VALUES, _DEEPEST, _MOST_SECTIONS = 32, 40, 4
_HOLD_NO_SETTINGS = FRAMEWORKS | {"math"}
_OF_ARRAYS = ("shape", "size", "ndim")
_COPIES = ("dict", "to_container", "to_dict", "asdict", "vars", "deepcopy", "ConfigDict", "FrozenConfigDict")
_SEQUENCES = ("zip", "enumerate", "pairwise", "reversed", "list", "tuple")


class Evaluator:
    """`values` finds the method for a node by its class's name, such as `_BinOp`."""

    def __init__(self, project: ProjectFiles, target: File | None) -> None:
        """`target` is the one-line call that was traced, whose arguments win over those of any script."""
        self.project, self._target = project, target
        self._bindings = functools.cache(bindings_in)
        self._known: dict[Code, list[Value]] = {}
        self._depth = 0
        self._overrides = Overrides(project.launch, project) if project.launch else None
        self._settings_named = functools.cache(lambda name, file: list(settings_named(name, file)))

    def values(self, node: ast.AST, context: Context) -> list[Value]:
        key = Code(node, context)
        if key not in self._known and self._depth < _DEEPEST:
            self._known[key], self._depth = [], self._depth + 1
            found = getattr(self, f"_{type(node).__name__}", lambda node, context: ())(node, context)
            self._known[key] = list(itertools.islice(dict.fromkeys(found), _MOST_VALUES))
            self._depth -= 1
        return self._known.get(key, [])

    def numbers(self, node: ast.AST, context: Context) -> list[Number]:
        return [value for value in self.values(node, context) if isinstance(value, Number)]

    def _each(self, nodes: Iterable[ast.AST | None], context: Context) -> list[Value]:
        return [value for node in nodes if node for value in self.values(node, context)]

    def _Constant(self, node: ast.Constant, context: Context) -> list[Value]:
        is_number = isinstance(node.value, int | float) and not isinstance(node.value, bool)
        return (
            [Number(float(str(node.value)), context.file.frame(node))]
            if is_number and len(str(node.value)) < 20
            else []
        )

    def _Tuple(self, node: ast.AST, context: Context) -> list[Value]:
        return [Code(node, context)]

    _List = _Dict = _ListComp = _ClassDef = _FunctionDef = _Tuple

    def _IfExp(self, node: ast.IfExp, context: Context) -> list[Value]:
        return self._each((node.body, node.orelse), context)

    def _BoolOp(self, node: ast.BoolOp, context: Context) -> list[Value]:
        return self._each(node.values, context)

    def _arithmetic(self, how: str, node: ast.expr, operands: list[ast.expr], context: Context) -> list[Value]:
        choices = itertools.product(*(self.numbers(operand, context) for operand in operands))
        kept = itertools.islice(choices, _MOST_VALUES) if how in ARITHMETIC else ()
        return [value for choice in kept for value in computed(how, choice, context.file.frame(node))]

    def _BinOp(self, node: ast.BinOp, context: Context) -> list[Value]:
        lists = (value for value in self._each((node.left, node.right), context) if isinstance(value, Code))
        joined = [value for value in lists if isinstance(value.node, ast.Tuple | ast.List)]
        return [*self._arithmetic(type(node.op).__name__, node, [node.left, node.right], context), *joined]

    def _UnaryOp(self, node: ast.UnaryOp, context: Context) -> list[Value]:
        return self._arithmetic(type(node.op).__name__, node, [node.operand], context)

    def _Name(self, node: ast.Name, context: Context) -> list[Value]:
        file = context.file
        for scope in file.around(node):
            if isinstance(scope, Function | ast.Module):
                found = self._bound(scope, node.id, context)
                if isinstance(scope, Function) and node.id in parameters(scope):
                    return _named([*(found or ()), *self._argument(scope, node.id, context)], node.id)
                if found is not None:
                    return found
        home = self.project.main if file is self._target else None
        # What no statement names may come from a star import.
        return (home and self._bound(home.tree, node.id, Context(home))) or self._resolved(
            self.project.resolve(home or file, node.id)
        )

    def _bound(self, scope: ast.AST, name: str, context: Context) -> list[Value] | None:
        bindings = self._bindings(scope).get(name)
        if bindings is None:
            return None
        context = Context(context.file) if isinstance(scope, ast.Module) else context
        found: list[Value] = []
        for node, indices in bindings:
            if isinstance(node, IMPORTS):
                imported = list(imports_in([node], context.file.path))[indices[0] or 0]
                found += self._resolved(self.project.follow(imported))
                continue
            values = self.values(node, context)
            for index in indices:
                values = [item for value in values for item in self.items(value, index)]
            found += values
        if self._overrides and isinstance(scope, ast.Module) and "globals()" in context.file.source.text:
            # Such a script lets its arguments replace its globals.
            found = self._overrides.flag([name], found)
        return _named(found, name.rpartition(".")[2])

    def _resolved(self, candidates: list[Referent]) -> list[Value]:
        found: list[Value] = []
        for each in candidates:
            if isinstance(each, Symbol):
                found += self._bound(ast.Module([each.statement], []), each.name, Context(each.file)) or []
            else:
                found.append(Code(each.tree, Context(each)) if isinstance(each, File) else each)
        return found

    def items(self, value: Value, index: object = None, within: tuple[Value, ...] = ()) -> list[Value]:
        """A container's item at this index. With no index, all of its items."""
        if isinstance(value, Listed):
            return [value.items[index]] if type(index) is int and index < len(value.items) else list(value.items)
        # After `sizes = (*sizes, n)`, one container may seem to hold itself.
        if not isinstance(value, Code) or value in within:
            return []
        (node, context), within = value, (*within, value)
        if isinstance(node, ast.Tuple | ast.List):
            is_placed = type(index) is int and -len(node.elts) <= index < len(node.elts)
            spread = [self._each([item.value], context) for item in node.elts if isinstance(item, ast.Starred)]
            own = self._each([node.elts[index]] if is_placed and not spread else node.elts, context)  # type: ignore[call-overload]
            return own + [item for values in spread for each in values for item in self.items(each, None, within)]
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values)
            return self._each((item for key, item in pairs if index in (None, getattr(key, "value", 0))), context)
        if isinstance(node, ast.Call) and last_name(node.func) in _SEQUENCES:
            # A loop over a zip unpacks twice, so the call stands for its tuples too.
            return [
                value,
                *(item for each in self._each(node.args, context) for item in self.items(each, None, within)),
            ]
        return self.values(node.elt, context) if isinstance(node, ast.ListComp) else []

    def _Subscript(self, node: ast.Subscript, context: Context) -> list[Value]:
        containers, index = self.values(node.value, context), getattr(node.slice, "value", None)
        if isinstance(node.slice, ast.Slice):
            return containers
        index = index if isinstance(index, int | str) else None
        found = [item for container in containers for item in self.items(container, index)]
        if not isinstance(index, str):
            return found
        is_open = not found or any(isinstance(each, Section) for each in containers)
        return _named(self._setting(index, context.file, containers, found) if is_open else found, index)

    def _Attribute(self, node: ast.Attribute, context: Context) -> list[Value]:
        owners = self.values(node.value, context)
        found: list[Value] = []
        is_known = node.attr in _OF_ARRAYS
        for owner in owners:
            if isinstance(owner, Instance):
                found, is_known = found + self._member(owner, node.attr), True
            elif isinstance(owner, Library):
                members = self._resolved(self.project.members([owner], [node.attr]))
                # The attributes of some libraries' objects, such as absl's flags, are set by the project.
                is_known |= owner.name.partition(".")[0] in _HOLD_NO_SETTINGS or not isinstance(members[0], Library)
                found += members
            elif isinstance(owner, Code) and isinstance(owner.node, ast.Module):
                found, is_known = found + self._resolved(self.project.members([owner.context.file], [node.attr])), True
            elif isinstance(owner, Code) and isinstance(owner.node, ast.ClassDef):
                found, is_known = found + (self._bound(owner.node, node.attr, owner.context) or []), True
            elif isinstance(owner, Number | Listed) and node.attr == "value":
                return owners
        is_called = getattr(context.file.parents.get(node), "func", None) is node
        is_known &= node.attr in _OF_ARRAYS or not any(isinstance(owner, Section) for owner in owners)
        settings = [] if is_known or is_called else self._setting(node.attr, context.file, owners, found)
        return _named(settings or found, node.attr)

    def _setting(
        self, name: str, near: File, owners: Sequence[Value] = (), default: Sequence[Value] = ()
    ) -> list[Value]:
        """An attribute of an object that cannot be followed, such as flags or a config, found by its name alone."""
        if self._overrides:
            own = [*self._set_in_code(name), *[Entry((name,), Layer.DEFAULT, tuple(default))] * bool(default)]
            paths: list[Keys] = [each.keys for each in owners if isinstance(each, Section)] or [()]
            sections = [Section(telling((*keys, name))[-_MOST_SECTIONS:]) for keys in paths]
            return [*(value for keys in paths for value in self._overrides.chosen((*keys, name), own)), *sections]
        for files in self.project.files_mentioning(name, near):
            values = (value for file in files for value in self._each(settings_named(name, file), Context(file)))
            if found := list(filter(lambda value: not isinstance(value, Library), values)):
                return found
        return []

    def _set_in_code(self, name: str) -> Iterator[Entry]:
        for file in self.project.run_files(name):
            for node in self._settings_named(name, file):
                statement = next(each for each in file.around(node) if isinstance(each, ast.stmt))
                layer = Layer.DEFAULT if isinstance(file.parents[statement], ast.ClassDef) else Layer.CODE
                values = (each for each in self.values(node, Context(file)) if not isinstance(each, Library | Section))
                yield Entry((*telling(sections_around(node, file)), name), layer, tuple(values), file=file.path)

    def _spread(self, call: Code, name: str) -> list[Value]:
        """The argument that a `**` may hold."""
        spread = (each.value for each in getattr(call.node, "keywords", ()) if not each.arg)
        return self._setting(name, call.context.file, self._each(spread, call.context) if self._overrides else ())

    def _unless_set(self, owner: ast.AST, name: str, default: list[Value], *, is_call_seen: bool) -> list[Value]:
        """A default, or what the command's config system passes in its place."""
        if not self._overrides:
            return default
        if (bound := self._overrides.bound(getattr(owner, "name", ""), name, default)) is not None:
            return bound
        # Nobody configures the arguments of a function that jax or a framework calls.
        if not is_call_seen and (default or isinstance(owner, ast.ClassDef) or getattr(owner, "name", "") == "main"):
            return self._overrides.chosen((name,), [Entry((name,), Layer.DEFAULT, tuple(default))])
        # A config's fields may be set after it is made, so the default is sure only while nothing else has its value.
        is_config = isinstance(owner, ast.ClassDef) and name in fields(owner) and not is_module(owner)
        return default + (self._overrides.chosen((name,)) if is_config else [])

    def _Call(self, node: ast.Call, context: Context) -> Iterator[Value]:
        name, call = last_name(node.func), Code(node, context)
        if name in ARITHMETIC:
            yield from self._arithmetic(name, node, node.args, context)
            return
        if default := default_in(node):
            values, names = self.values(default, context), names_of_flag(node)
            yield from self._overrides.flag(names, values) if self._overrides else values
            return
        if self._overrides:
            match node:
                case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(key)), *rest]) if (
                    last_name(owner) != "environ"
                ):
                    held = [item for each in self.values(owner, context) for item in self.items(each, key)]
                    fallback = held or self._each(rest, context)
                    yield from _named(self._setting(key, context.file, self.values(owner, context), fallback), key)
                    return
            copied = self._each([*node.args[:1], getattr(node.func, "value", None)], context) if name in _COPIES else ()
            yield from (each for each in copied if isinstance(each, Section))
        callees = self.values(node.args[0] if name == "partial" and node.args else node.func, context)
        known = [c for c in callees if isinstance(c, Code) and isinstance(c.node, ast.ClassDef | ast.FunctionDef)]
        for callee in known:
            if isinstance(callee.node, ast.ClassDef):
                yield Instance(callee, call)
            elif len(context.entered) < _DEEPEST // 8:
                inside = callee.context._replace(entered=((callee.node, call), *callee.context.entered))
                yield from self._returned(callee.node, inside)
        yield from [] if known else [call]

    def _returned(self, function: ast.AST, context: Context) -> list[Value]:
        nodes = own_nodes(ast.iter_child_nodes(function))
        return self._each((node.value for node in nodes if isinstance(node, ast.Return)), context)

    def _lineage(self, kind: Code) -> list[Code]:
        """The class, then its bases in the project. Each comes once, since a redefined name can make a cycle."""
        found: dict[ast.AST, Code] = {}

        def visit(each: Code) -> None:
            found[each.node] = each
            for base in self._each(getattr(each.node, "bases", ()), each.context):
                if isinstance(base, Code) and isinstance(base.node, ast.ClassDef) and base.node not in found:
                    visit(base)

        visit(kind)
        return list(found.values())

    def _member(self, instance: Instance, name: str) -> list[Value]:
        lineage, found = self._lineage(instance.kind), []
        names = [each for kind, _ in reversed(lineage) if isinstance(kind, ast.ClassDef) for each in fields(kind)]
        if name in names and instance.call and isinstance(instance.call.node, ast.Call):
            argument = passed(instance.call.node, list(dict.fromkeys(names)), name)
            if argument is True:
                return self._spread(instance.call, name)
            if argument:
                return self.values(argument, instance.call.context)
        for kind, context in lineage:
            inside = context._replace(entered=((kind, instance.call),) if instance.call else ())
            for member in self._bound(kind, name, inside) or ():
                is_property = isinstance(member, Code) and any(
                    "property" in ast.unparse(each) for each in getattr(member.node, "decorator_list", ())
                )
                if isinstance(member, Code) and is_property:
                    found += self._returned(member.node, inside)
                else:
                    found.append(member)
            for method in getattr(kind, "body", ()):
                if isinstance(method, ast.FunctionDef):
                    found += self._bound(method, f"self.{name}", inside) or []
            if found:
                break
        if name in names:
            is_seen = bool(instance.call)
            found = self._unless_set(instance.kind.node, name, found, is_call_seen=is_seen)
        # A required field that no call is seen to pass comes from a config.
        return found or (self._setting(name, instance.kind.context.file) if name in names and not instance.call else [])

    def _argument(self, function: Function, name: str, context: Context) -> list[Value]:
        owner, defaults = context.file.parents[function], parameters(function)
        names = positional_names(function)
        if isinstance(owner, ast.ClassDef) and names[:1] == ["self"]:
            if name == "self":
                kind = Code(owner, Context(context.file))
                return [Instance(kind, call) for call in self._calls(owner, context)] or [Instance(kind, None)]
            names = names[1:]
        callee = owner if getattr(function, "name", "") == "__init__" else function
        calls, found = self._calls(callee, context), []
        default = self._each([defaults[name]], Context(context.file))
        for call in calls:
            argument = passed(call.node, names, name) if isinstance(call.node, ast.Call) else True
            if argument is False:
                # With no default, a decorator such as click's must pass it.
                found += self._unless_set(callee, name, default, is_call_seen=bool(defaults[name]))
            elif argument is True:
                found += self._spread(call, name)
            else:
                found += self.values(argument, call.context)
        return found if calls else self._unless_set(callee, name, default, is_call_seen=False)

    def _calls(self, callee: ast.AST, context: Context) -> list[Code]:
        """The calls that construct this class, or run this function."""
        if entered := [call for node, call in context.entered if node is callee]:
            return entered[:1]
        name = getattr(callee, "name", "")
        for depth, frame in enumerate(context.callers):
            file = self.project.file(frame.path)
            node, outer = file.node_at(frame), Context(file, context.callers[depth + 1 :])
            if isinstance(node, ast.Call) and last_name(node.func) == name:
                return [Code(node, outer)]
            if isinstance(node, ast.Call) and isinstance(callee, ast.ClassDef):
                owners = self._each((node.func, getattr(node.func, "value", None)), outer)
                if made := [o.call for o in owners if isinstance(o, Instance) and o.kind.node is callee and o.call]:
                    return made
        batches = itertools.chain(
            [[self._target]] if self._target else [], self.project.files_mentioning(name, context.file)
        )
        # Nobody writes out a module's `__call__`, and every model nearby has the word.
        for files in batches if name not in ("", "__call__") else ():
            if found := [Code(call, Context(file)) for file in files for call in calls_of(name, file)]:
                return found
        return []


def _named(values: list[Value], name: str) -> list[Value]:
    return [value._replace(name=name) if isinstance(value, Number) and not value.name else value for value in values]
