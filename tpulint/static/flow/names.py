"""Resolves names and attributes: through scopes, imports, re-exports and classes."""

import ast
import builtins

from tpulint.static.flow.modules import Module
from tpulint.static.flow.values import (
    UNKNOWN,
    Class,
    Function,
    Import,
    Instance,
    Library,
    Scope,
    Value,
    Wrapped,
    derived,
)
from tpulint.static.flow.walk import Call, Walk

_BUILTINS = {name: Library(name) for name in dir(builtins) if not name.startswith("_")}
_SYNONYMS = {
    "jax.experimental.pjit.pjit": "jax.jit",
    "jax.experimental.shard_map.shard_map": "jax.shard_map",
    "jax.tree_util.tree_map": "jax.tree.map",
    "jax.tree_map": "jax.tree.map",
    "jax.tree_util.tree_leaves": "jax.tree.leaves",
    "flax.experimental.nnx": "flax.nnx",
    "tqdm.auto": "tqdm",
    "tqdm.notebook": "tqdm",
    "tqdm.autonotebook": "tqdm",
    "absl.logging": "logging",
}
_MOST_BASES = 6


def lookup(walk: Walk, name: str) -> Value:
    scope = walk.scope
    while name not in scope.names and scope.parent:
        scope = scope.parent
    value = scope.names.get(name)
    if value is None:
        value = _global(walk, scope, name)
    if isinstance(value, Import):
        value = scope.names[name] = _follow(walk, value)
    return _BUILTINS.get(name, UNKNOWN) if value is None else value


def bind(walk: Walk, name: str, value: Value) -> None:
    scope = walk.scope
    if name in scope.outer_names:
        while scope.parent and (scope is walk.scope or name not in scope.names):
            scope = scope.parent
    scope.names[name] = value


def library(name: str) -> Library:
    return Library(_SYNONYMS.get(name, name))


def module_member(walk: Walk, module: Module, name: str) -> Value | None:
    scope = walk.project.scopes.get(module) or walk.project.scopes.setdefault(module, Scope(module))
    value = scope.names[name] if name in scope.names else _global(walk, scope, name)
    if isinstance(value, Import):
        # Holding a stand-in meanwhile ends a cycle of imports.
        scope.names[name] = walk.project.index.submodule(module, name) or UNKNOWN
        value = scope.names[name] = _follow(walk, value)
    return walk.project.index.submodule(module, name) if value is None else value


def _global(walk: Walk, scope: Scope, name: str) -> Value | None:
    """Runs only the statements that bind `name`."""
    definitions = scope.module.definitions
    if name in definitions:
        scope.names[name] = UNKNOWN
        walk.aside(scope).execute(definitions[name])
        return scope.names[name]
    if "*" not in definitions or name in _BUILTINS:
        return None
    scope.names[name] = UNKNOWN
    for star in definitions["*"]:
        assert isinstance(star, ast.ImportFrom)
        source = walk.project.index.find(scope.module, star.module or "", star.level)
        if source and (value := module_member(walk, source, name)) not in (None, UNKNOWN):
            scope.names[name] = value
            return value
    del scope.names[name]
    return None


def _follow(walk: Walk, reference: Import) -> Value:
    module = walk.project.index.find(reference.importer, reference.module, reference.level)
    if not reference.member:
        return module or library(reference.module)
    if module:
        value = module_member(walk, module, reference.member)
        return UNKNOWN if value is None else value
    dotted = f"{library(reference.module).name}.{reference.member}"
    return walk.project.index.find(reference.importer, dotted, reference.level) or library(dotted)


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
        scope = walk.scope
        while target.id not in scope.names and scope.parent:
            scope = scope.parent
        return scope.names, target.id
    if isinstance(target, ast.Attribute) and isinstance(owner := walk.evaluate(target.value), Instance):
        return owner.attributes, target.attr
    return None


def replace_in_place(walk: Walk, target: ast.expr, value: Value) -> None:
    """Containers are immutable here, so a change to one rebinds whatever holds it."""
    if held := holder_of(walk, target):
        held[0][held[1]] = value
    elif isinstance(target, ast.Subscript | ast.Attribute):
        walk.assign(target, value)
