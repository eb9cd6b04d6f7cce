"""Turns the targets that the user declared into calls."""

import ast
import contextlib
import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tpulint.base.errors import suggest
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace, Varying
from tpulint.protocol.notation import DTYPES, dimension, is_array_literal, parse_target
from tpulint.source.survey import HOOK
from tpulint.worker.loading.scope import Names, Unbound
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.frames import TARGET_FILE, definition_of
from tpulint.worker.tracing.frameworks import Call, framework_of, is_transformed
from tpulint.worker.tracing.keras_state import is_built

_OWN_NAMES = (*DTYPES, "jax", "key", "rngs")


class _ArrayType:
    """`f32`: indexing it makes an abstract array, and jax also takes it as a dtype."""

    def __init__(self, name: str, target: "OneLineTarget") -> None:
        self.dtype = np.dtype(getattr(jax.numpy, name))
        self._target = target

    def __getitem__(self, sizes: Any) -> jax.Array:
        dimensions = [dimension(size) for size in (sizes if isinstance(sizes, tuple) else (sizes,))]
        self._target.varying.update(dict.fromkeys(size for size in dimensions if isinstance(size, Varying)))
        shape = tuple(size.high if isinstance(size, Varying) else size for size in dimensions)
        return self._target.abstract.array(shape, jax.dtypes.canonicalize_dtype(self.dtype))

    def __call__(self, value: Any) -> Any:
        return self.dtype.type(value)


class OneLineTarget:
    def __init__(self, text: str, lookup: Callable[[str], Any], abstract: AbstractScope) -> None:
        self.abstract = abstract
        self.varying: dict[Varying, None] = {}
        self._tree = parse_target(text)
        self._lookup = lookup
        self._names = {"__builtins__": Names(self._resolve, hidden=None)}

    def _resolve(self, name: str) -> Any:
        if name in DTYPES:
            return _ArrayType(DTYPES[name], self)
        if name == "key":
            return self.abstract.key()
        if name == "rngs":
            from flax import nnx

            return nnx.Rngs(self.abstract.key())
        return jax if name == "jax" else self._lookup(name)

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.fix_missing_locations(ast.Expression(node)), TARGET_FILE, "eval"), self._names)

    def definition(self) -> Frame | None:
        """Where the user defined the first function or class that the target names."""
        names = sorted((n for n in ast.walk(self._tree) if isinstance(n, ast.Name)), key=lambda n: n.col_offset)
        for node in names:
            with contextlib.suppress(Unbound):
                if node.id not in _OWN_NAMES and (frame := definition_of(self._lookup(node.id))):
                    return frame
        return None

    def with_suggestion(self, trace: Trace, known: list[str]) -> Trace:
        """Adds the nearest name to the failure of a target that has a misspelt one."""
        failure = trace.failure
        unknown = failure and not failure.frames and re.fullmatch(r"NameError: name '(\w+)' .*", failure.reason)
        if not failure or not unknown:
            return trace
        reason = f"the file defines no {unknown[1]!r}.{suggest(unknown[1], [*known, *_OWN_NAMES])}"
        return replace(trace, failure=replace(failure, reason=reason))

    def call(self, built: dict[str, Any] | None = None) -> Call:
        """`built` keeps callees between tries, since a large model takes seconds to build."""
        tree, built = self._tree, {} if built is None else built
        if not isinstance(tree, ast.Call) or any(map(_computes_on_inputs, ast.iter_child_nodes(tree))):
            return self._whole_expression()
        gather = ast.Call(ast.parse("lambda *a, **k: (a, k)", mode="eval").body, tree.args, tree.keywords)
        args, kwargs = self.abstract.build(lambda: self._evaluate(gather))

        def make_callee() -> Any:
            code = ast.unparse(tree.func)
            callee = built[code] if code in built else self._evaluate(tree.func)
            # A Haiku module belongs to the one transform in which it was made.
            owner = getattr(callee, "__self__", callee)
            framework = framework_of(type(owner))
            # A Keras model that is not yet built takes its sizes from its first call.
            if framework in ("linen", "nnx", "equinox") or (framework == "keras" and is_built([owner])):
                built[code] = callee
            return callee

        return Call(make_callee, args, kwargs)

    def _whole_expression(self) -> Call:
        """For `loss(Model(rngs)(f32[8, 8]))`: everything that is computed from an input belongs to the trace."""
        parts: list[ast.expr] = []

        class Hoist(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                if not isinstance(node, ast.Call | ast.Subscript) or _computes_on_inputs(node):
                    return node if isinstance(node, ast.Lambda) else self.generic_visit(node)
                parts.append(node)
                return ast.Name(f"_part{len(parts)}", ast.Load())

        body = Hoist().visit(copy.deepcopy(self._tree))
        parameters = ", ".join(f"_part{index + 1}" for index in range(len(parts)))
        function = ast.parse(f"lambda {parameters}: {ast.unparse(body)}", mode="eval").body
        return Call(lambda: self._evaluate(function), self.abstract.build(lambda: tuple(map(self._evaluate, parts))))


def _computes_on_inputs(node: ast.AST) -> bool:
    """Whether an array literal goes into a call here, other than one that sets up weights or packs a batch."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if "init" in name or name[:1].isupper() or name in ("dict", "list", "tuple", "partial", "create"):
            return False
        return any(map(is_array_literal, ast.walk(node)))
    return any(map(_computes_on_inputs, ast.iter_child_nodes(node)))


def hook_entries(hook: Any, abstract: AbstractScope) -> dict[str, Any]:
    entries = abstract.build(hook)
    if not isinstance(entries, Mapping) or not entries:
        got = "no target" if isinstance(entries, Mapping) else f"a {type(entries).__name__}"
        raise TypeError(f"{HOOK}() returned {got}; return a dict of {{name: (function, args)}}")
    return {str(name): entry for name, entry in entries.items()}


def hook_call(name: str, entry: Any) -> Call:
    if not (isinstance(entry, tuple | list) and len(entry) == 2 and type(entry[1]) in (tuple, list)):
        raise TypeError(f"{HOOK}() must give {name!r} as (function, args), where args is a tuple, as in (f, (x,))")
    if not callable(entry[0]) and not is_transformed(entry[0]):
        raise TypeError(f"{HOOK}() gives {name!r} a {type(entry[0]).__name__} where its function should be")
    return Call(lambda: entry[0], tuple(entry[1]))
