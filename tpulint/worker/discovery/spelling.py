"""Writes a value the way a one-line target would."""

import ast
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import math
from types import ModuleType
from typing import Any

import jax
import numpy as np

from tpulint.source.bindings import assigned_value
from tpulint.source.syntax import DEFINITIONS, IMPORTS, root_name
from tpulint.worker.loading.scope import Scope, browsing
from tpulint.worker.tracing.flatten import short_dtype
from tpulint.worker.tracing.frameworks import is_array, library

_LONGEST = 400


class _Unspellable(Exception):
    pass


def array_literal(dtype: str, sizes: Any) -> str:
    return f"{dtype}[{', '.join(map(str, sizes)) or '()'}]"


def dtype_of(array: Any) -> str:
    return short_dtype(array.dtype if short_dtype(array.dtype) == "key" else jax.dtypes.canonicalize_dtype(array.dtype))


def is_key(value: Any) -> bool:
    return is_array(value) and (dtype_of(value), value.shape) in (("key", ()), ("u32", (2,)))


def is_brief(value: Any) -> bool:
    """Unlike a tree of weights, which reads better as the call that makes it."""
    return sum(map(is_array, jax.tree.leaves(value))) <= 3


def spell(value: Any, home: Scope) -> str | None:
    """In the names of `home`, the file that is being linted. None if they cannot express it briefly."""
    try:
        text = _spell(value, home)
    except (_Unspellable, RecursionError):
        return None
    return text if len(text) <= _LONGEST else None


def _spell(value: Any, home: Scope) -> str:
    def each(values: Any) -> list[str]:
        return [_spell(item, home) for item in values]

    def named(thing: Any) -> str:
        if name := name_of(thing, home):
            return name
        raise _Unspellable

    def call(function: Any, args: Any, kwargs: dict[str, Any]) -> str:
        return f"{function}({', '.join(each(args) + [f'{k}={v}' for k, v in zip(kwargs, each(kwargs.values()))])})"

    if isinstance(value, enum.Enum):
        return f"{named(type(value))}.{value.name}"
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return repr(value)
    if is_array(value):
        return "key" if is_key(value) else array_literal(dtype_of(value), value.shape)
    if isinstance(value, getattr(library("nnx"), "Rngs", ())):
        return "rngs"
    if isinstance(value, (np.dtype, type(jax.numpy.float32))):
        return f"jax.numpy.{np.dtype(value).name}"
    if type(value) is tuple:
        return f"({', '.join(each(value))}{',' * (len(value) == 1)})"
    if type(value) is list:
        return f"[{', '.join(each(value))}]"
    if type(value) is dict:
        return "{" + ", ".join(f"{k}: {v}" for k, v in zip(each(value), each(value.values()))) + "}"
    if type(value) is functools.partial:
        return call("jax.tree_util.Partial", (value.func, *value.args), value.keywords)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return call(named(type(value)), value, {})
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        fields = [field for field in dataclasses.fields(value) if field.init and field.name not in ("parent", "name")]
        if not {field.name for field in fields} <= set(inspect.signature(type(value)).parameters):
            raise _Unspellable
        given = {f.name: getattr(value, f.name) for f in fields if not _same(getattr(value, f.name), f.default)}
        return call(named(type(value)), (), given)
    return named(value)


def _same(value: Any, default: Any) -> bool:
    return value is default or (type(value) in (bool, int, float, str, tuple) and repr(value) == repr(default))


def name_of(value: Any, home: Scope) -> str | None:
    """The name by which the file can reach the value, such as `nn.relu`."""
    names = dict(home.namespace)
    for name, known in names.items():
        if known is value and not name.startswith("__"):
            return name
    own_name = getattr(value, "__name__", None)
    modules = {name: known for name, known in names.items() if isinstance(known, ModuleType)} | {"jax.nn": jax.nn}
    for name, module in modules.items():
        if isinstance(own_name, str) and vars(module).get(own_name) is value:
            return f"{name}.{own_name}"
    return None


def spell_source(node: ast.expr, scope: Scope, position: int, home: Scope) -> str | None:
    """The expression with a function's local names written out, so that it holds at the top of the file."""

    def written_out(node: ast.expr, scope: Scope, position: int, depth: int) -> ast.expr:
        if scope.path != home.path or depth > 6:
            raise _Unspellable

        class Inline(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                # A variable's value reads better than the steps that led to it.
                origins = scope.origins(root_name(node), position)
                if origins and not isinstance(origins[0].node, (*DEFINITIONS, *IMPORTS)) and isinstance(node, ast.expr):
                    with contextlib.suppress(Exception), browsing():
                        value = scope.evaluate(node, position)
                        if is_brief(value):
                            return ast.parse(spell(value, home) or "", mode="eval").body
                return node if isinstance(node, ast.Lambda) else super().visit(node)

            def visit_Name(self, name: ast.Name) -> ast.expr:
                origins = scope.origins(name.id, position)
                # A training loop sets its state again, to a value of the same shape.
                origin = next(
                    (o for o in origins if o is origins[-1] or not o.scope.statements[o.position].in_block), None
                )
                if origin is None or (origin.scope is home and isinstance(origin.node, ast.stmt)):
                    return name
                if not (value := assigned_value(origin.node, name.id)):
                    raise _Unspellable
                return written_out(value, origin.scope, origin.position, depth + 1)

        result: ast.expr = Inline().visit(copy.deepcopy(node))
        return result

    try:
        text = ast.unparse(written_out(node, scope, position, 0))
    except _Unspellable:
        return None
    return text if len(text) <= _LONGEST else None
