"""Calls: walks into the project's own functions and classes, and leaves library functions to `libraries`."""

import ast
import re

from tpulint.source.bindings import parameters, positional_names
from tpulint.source.resolver import Library
from tpulint.static.flow.jitted import call_jitted
from tpulint.static.flow.libraries import call_library
from tpulint.static.flow.loaders import YIELDS
from tpulint.static.flow.loops import Cause
from tpulint.static.flow.names import ancestry, call_member, class_member, foreign_bases
from tpulint.static.flow.values import (
    UNKNOWN,
    Class,
    Data,
    Function,
    Instance,
    Scope,
    Value,
    Wrapped,
    derived,
    join_all,
    sequence,
)
from tpulint.static.flow.variables import Variables
from tpulint.static.flow.walk import Activation, Call, Walk, spelled
from tpulint.static.flow.wrappers import call_transformed

_DEEPEST = 12
_WITH_DRAFTS = 8
"""How many times its allowance a walk may cost, counting the drafts of deep loops."""
_SHORT_FUNCTION = 12
_SETS_UP = re.compile("jit|pmap|yield")
_ARRAYS = re.compile(r"np\.|jax\.|lax\.|step|train|batch")
_LOOPS_OVER_STEPS = re.compile(r"for .*(?:step|epoch|batch|range\()|while ")
_STEP_NAME = re.compile("(?i)step|update|train")


def call_value(walk: Walk, callee: Value, call: Call) -> Value:
    match callee:
        case Library():
            return call_library(walk, callee.name, call)
        case Function():
            return _call_function(walk, callee, call)
        case Class():
            return construct(walk, callee, call)
        case Instance():
            return call_member(walk, callee, "__call__", call)
        case Wrapped(how="jit"):
            return call_jitted(walk, callee, call)
        case Wrapped(how="transform"):
            return call_transformed(walk, callee, call)
        case Wrapped():
            keywords = {**dict(callee.keywords), **call.keywords}
            unpacked = call.unpacked or not callee.statics.complete
            return walk.call(callee.inner, Call(call.node, callee.args + call.args, keywords, unpacked))
    return _unfollowed(walk, call)


def _unfollowed(walk: Walk, call: Call) -> Value:
    if len(walk.passes) > 1 and not walk.trace and _STEP_NAME.search(spelled(getattr(call.node, "func", call.node))):
        walk.note_inner_step()
    padding, result = call.data(None, "padding"), derived(call.values)
    if "return_tensors" in call.keywords and padding.constant in (True, "longest") and result.loops:
        # A Hugging Face tokenizer.
        is_rounded = "pad_to_multiple_of" in call.keywords
        return result._replace(varies=Cause("longest", walk.place(call.node), result.loops, bucketed=is_rounded))
    return result


def _is_worth_following(walk: Walk, function: Function, call: Call) -> bool:
    caller = walk.stack[-1]
    if walk.spent > caller.limit or walk.walked > _WITH_DRAFTS * walk.stack[0].limit or len(walk.stack) > _DEEPEST:
        return False
    node, module = function.node, function.scope.module
    if any(each.function and each.function.node is node for each in walk.stack):
        return False
    if walk.trace or module is walk.home or (node.end_lineno or 0) - node.lineno < _SHORT_FUNCTION:
        return True
    if any(isinstance(value, Function | Wrapped) for value in call.values) or module.mentions(_SETS_UP, node):
        return True
    if walk.passes:
        return module.mentions(_ARRAYS, node) or any(each.has_step for each in walk.passes)
    return walk.from_script and module.mentions(_LOOPS_OVER_STEPS, node)


def _call_function(walk: Walk, function: Function, call: Call) -> Value:
    if not _is_worth_following(walk, function, call):
        return _unfollowed(walk, call)
    node, caller = function.node, walk.stack[-1]
    # No one callee may use up what its caller has left.
    activation = Activation(function, walk.spent + (caller.limit - walk.spent) * 2 // 3, len(walk.passes))
    scope = Scope(function.scope.module, function.scope, Variables(_bound_arguments(walk, function, call)))
    saved = walk.scope, walk.guards, walk.skips
    walk.scope = scope
    walk.guards += function.cached
    walk.stack.append(activation)
    if isinstance(node, ast.Lambda):
        walk.spent += 1
        activation.returns.append(walk.evaluate(node.body))
    else:
        walk.execute(node.body)
    walk.stack.pop()
    walk.scope, walk.guards, walk.skips = saved
    if walk.trace:
        walk.results.traced.add(node)
    # What a rehearsal finds is dropped, and the typical pass may have no allowance left to come here.
    if walk.spent <= activation.limit and (walk.trace or not any(p.rehearsal or p.draft for p in walk.passes)):
        walk.results.entered.add(node)
    if activation.yields or (not activation.returns and function.scope.module.mentions(YIELDS, node)):
        return Data("list", element=join_all(activation.yields))
    return join_all(activation.returns)


def _bound_arguments(walk: Walk, function: Function, call: Call) -> dict[str, Value]:
    signature, positional = function.node.args, positional_names(function.node)
    names, keywords = dict(zip(positional, call.args)), dict(call.keywords)
    for name, default in parameters(function.node).items():
        if name in keywords:
            names[name] = keywords.pop(name)
        elif name not in names:
            names[name] = UNKNOWN
            if isinstance(default, ast.Constant | ast.Name | ast.Attribute) and not call.unpacked:
                with walk.inside(function.scope):
                    names[name] = walk.evaluate(default)
    if signature.vararg:
        names[signature.vararg.arg] = Data("list") if call.unpacked else sequence(call.args[len(positional) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = Data(fields=keywords, element=UNKNOWN if call.unpacked else None)
    return names


def construct(walk: Walk, cls: Class, call: Call) -> Value:
    lineage = ancestry(walk, cls)
    by_identity = not any(each.node.decorator_list or each.node.keywords for each in lineage) and not (
        any(not isinstance(base, Class) for each in lineage for base in each.bases)
        or class_member(walk, cls, "__hash__")
    )
    instance = Instance(cls, walk.birth("object", call.node) if by_identity else None)
    if class_member(walk, cls, "__init__"):
        call_member(walk, instance, "__init__", call)
        return instance
    body = [statement for each in reversed(lineage) for statement in each.node.body]
    fields = list(dict.fromkeys(spelled(each.target) for each in body if isinstance(each, ast.AnnAssign)))
    given = {**dict(zip(fields, call.args)), **call.keywords}
    for name in fields:
        instance.attributes[name] = given.get(name, None if call.unpacked else class_member(walk, cls, name)) or UNKNOWN
    bases = foreign_bases(walk, cls)
    if fields and not any(isinstance(each, ast.FunctionDef) for each in body):
        items = tuple(instance.attributes.values()) if "typing.NamedTuple" in bases else None
        return Data(fields=instance.attributes, items=items, role="" if items else "record")
    call_member(walk, instance, "setup" if "flax.linen.Module" in bases else "__post_init__", Call(call.node))
    return instance
