"""The values of variables and class members. The resolver says where a global or an import is defined."""

import ast
import builtins

from tpulint.source.bindings import Import
from tpulint.source.resolver import Library, Referent, Symbol
from tpulint.static.flow.values import UNKNOWN, Class, Function, Instance, Scope, Value, Wrapped, derived
from tpulint.static.flow.walk import Call, Walk

_BUILTINS = {name: Library(name) for name in dir(builtins) if not name.startswith("_")}
_MOST_BASES = 6


def _scope_with(scope: Scope, name: str) -> Scope:
    """The innermost scope that has the name, or else the file's."""
    while name not in scope.names and scope.parent:
        scope = scope.parent
    return scope


def lookup(walk: Walk, name: str) -> Value:
    scope = _scope_with(walk.scope, name)
    if name not in scope.names and name not in scope.module.top_level:
        # Only a star import can have set it.
        return _BUILTINS.get(name) or value_of(walk, walk.resolver.resolve(scope.module, name))
    return _variable(walk, scope, name)


def bind(walk: Walk, name: str, value: Value) -> None:
    scope = walk.scope
    if name in scope.outer_names and scope.parent:
        scope = _scope_with(scope.parent, name)
    scope.names[name] = value


def value_of(walk: Walk, candidates: list[Referent]) -> Value:
    """Of the likeliest of the resolver's answers."""
    found = candidates[0] if candidates else UNKNOWN
    if not isinstance(found, Symbol):
        return found
    return _variable(walk, walk.modules.setdefault(found.file, Scope(found.file)), found.name)


def _variable(walk: Walk, scope: Scope, name: str) -> Value:
    """For a global that no walk has set, it runs only the statements that bind it. A loop may be the script's job."""
    if name not in scope.names:
        scope.names[name] = UNKNOWN
        statements = scope.module.top_level[name]
        walk.aside(scope).execute([each for each in statements if not isinstance(each, ast.For | ast.While)])
    if isinstance(value := scope.names[name], Import):
        # Holding a stand-in meanwhile ends a cycle of imports.
        scope.names[name] = UNKNOWN
        scope.names[name] = value_of(walk, walk.resolver.follow(value))
    return scope.names[name]


def members(walk: Walk, cls: Class) -> dict[str, Value]:
    if cls.members is None:
        body = Scope(cls.scope.module, cls.scope)
        cls.members = body.names
        cls.bases = tuple(walk.aside(cls.scope).evaluate(base) for base in cls.node.bases)
        walk.aside(body).execute(cls.node.body)
    return cls.members


def ancestry(walk: Walk, cls: Class) -> list[Class]:
    found = [cls]
    for each in found:
        members(walk, each)
        found += [base for base in each.bases if isinstance(base, Class) and base not in found]
        if len(found) > _MOST_BASES:
            break
    return found


def foreign_bases(walk: Walk, cls: Class) -> list[str]:
    return [base.name for each in ancestry(walk, cls) for base in each.bases if isinstance(base, Library)]


def class_member(walk: Walk, cls: Class, name: str, *, inherited: bool = False) -> Value | None:
    owners = ancestry(walk, cls)[inherited:]
    return next((members(walk, owner)[name] for owner in owners if name in members(walk, owner)), None)


def bound(walk: Walk, member: Value, instance: Instance, node: ast.expr | ast.stmt) -> Value:
    """A class's member, as reached through an instance."""
    if isinstance(member, Wrapped) and member.how == "static":
        return member.inner
    if isinstance(member, Function | Wrapped):
        return Wrapped("method", member, args=(instance,), birth=walk.birth("bound method", node))
    return member


def call_member(walk: Walk, instance: Instance, name: str, call: Call) -> Value:
    member = class_member(walk, instance.of, name)
    return derived(call.values) if member is None else walk.call(bound(walk, member, instance, call.node), call)


def holder_of(walk: Walk, target: ast.expr) -> tuple[dict[str, Value], str] | None:
    """Where a variable or an attribute is kept, for changing it in place."""
    if isinstance(target, ast.Name):
        return _scope_with(walk.scope, target.id).names, target.id
    if isinstance(target, ast.Attribute) and isinstance(owner := walk.evaluate(target.value), Instance):
        return owner.attributes, target.attr
    return None


def replace_in_place(walk: Walk, target: ast.expr, value: Value) -> None:
    """Containers are immutable here, so a change to one rebinds whatever holds it."""
    if held := holder_of(walk, target):
        held[0][held[1]] = value
    elif isinstance(target, ast.Subscript | ast.Attribute):
        walk.assign(target, value)
