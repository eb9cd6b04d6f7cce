"""Decides from syntax alone whether a file is worth starting jax for."""

import ast
import sys
from typing import NamedTuple

_FRAMEWORKS = {"jax", "flax", "equinox", "haiku"}
_PRELOADABLE = {"flax.linen", "flax.nnx", "equinox", "haiku", "optax"}
_TRANSFORMS = {"jit", "pjit", "pmap", "filter_jit", "filter_pmap", "transform", "transform_with_state"}
_MATMULS = {"dot", "matmul", "einsum", "dot_general", "ragged_dot", "tensordot", "conv_general_dilated", "apply"}
_LAYERS = {"Sequential", "MLP", "Dense", "Linear", "Conv", "nets", "serial", "vmap", "grad", "init"}


class Survey(NamedTuple):
    has_hook: bool
    may_hold_model: bool
    libraries: frozenset[str]
    uses_jax: bool


def survey(tree: ast.Module) -> Survey:
    imported: set[str] = set()
    words: set[str] = set()
    has_hook = has_layer = has_module = False
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.update(f"{node.module}.{alias.name}" for alias in node.names)
            words.update(alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.MatMult):
            words.add("matmul")
        elif isinstance(node, ast.FunctionDef | ast.Name):
            has_hook |= getattr(node, "name", None) == "tpulint_targets" or getattr(node, "id", "") == "tpulint_targets"
        elif isinstance(node, ast.ClassDef) and node.bases:
            has_layer |= any(getattr(member, "name", "") in ("__call__", "setup") for member in node.body)
            has_module |= any(_mentions(base, "Module") for base in node.bases)
    uses_jax = any(name.partition(".")[0] in _FRAMEWORKS for name in imported)
    other_framework = any(name.partition(".")[0] in ("torch", "tensorflow", "keras") for name in imported)
    is_script = any(isinstance(node, ast.If) and _mentions(node.test, "__main__") for node in tree.body)
    if uses_jax:
        may_hold_model = has_layer or has_module or is_script or bool(words & (_TRANSFORMS | _MATMULS | _LAYERS))
    else:
        # A layer may get jax only through the project's own base class.
        may_hold_model = has_layer and not other_framework and any(_is_project_import(node) for node in tree.body)
    libraries = {library for library in _PRELOADABLE if any(f"{name}.".startswith(f"{library}.") for name in imported)}
    has_hook |= "tpulint_targets" in words
    return Survey(has_hook, may_hold_model or has_hook, frozenset(libraries), uses_jax)


def _mentions(expression: ast.expr, word: str) -> bool:
    """Not by `ast.unparse`, which recurses."""
    return any(word in part for node in ast.walk(expression) for part in vars(node).values() if isinstance(part, str))


def _is_project_import(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return bool(node.level) or (node.module or "").partition(".")[0] not in sys.stdlib_module_names
    return isinstance(node, ast.Import) and node.names[0].name.partition(".")[0] not in sys.stdlib_module_names
