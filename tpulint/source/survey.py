"""Decides from syntax alone whether a file is worth starting jax for."""

import ast
import sys
from typing import NamedTuple

from tpulint.source.bindings import imports_in
from tpulint.source.keras_use import other_keras

_FRAMEWORKS = {"jax", "flax", "equinox", "haiku"}
_PRELOADABLE = {"flax.linen", "flax.nnx", "equinox", "haiku", "optax"}
COMPILERS = frozenset({"jit", "pjit", "pmap", "filter_jit", "filter_pmap"})
GRADIENTS = frozenset({"grad", "value_and_grad", "filter_grad", "filter_value_and_grad"})
HOOK = "tpulint_targets"
WRAPPERS = COMPILERS | {"transform", "transform_with_state"}
"""These make a function an entry point: by compiling it, or as Haiku's transforms do."""
MATMULS = {"dot", "matmul", "einsum", "dot_general", "ragged_dot", "tensordot", "conv_general_dilated", "apply"}
_LAYERS = {"Sequential", "MLP", "Dense", "Linear", "Conv", "nets", "serial", "vmap", "grad", "init"}

_KERAS_MODELS = {"Model", "Layer", "Sequential", "applications", "fit"}


class Survey(NamedTuple):
    has_hook: bool
    may_hold_model: bool
    libraries: frozenset[str]
    uses_jax: bool
    is_other_keras: bool = False
    """Its Keras code is for another backend."""


def survey(tree: ast.Module) -> Survey:
    nodes = list(ast.walk(tree))
    imports = list(imports_in(nodes))
    imported, words = {each.dotted for each in imports}, {each.name for each in imports if each.member}
    has_hook = has_layer = has_module = False
    for node in nodes:
        if isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.MatMult):
            words.add("matmul")
        elif isinstance(node, ast.FunctionDef | ast.Name):
            has_hook |= HOOK in (getattr(node, "name", ""), getattr(node, "id", ""))
        elif isinstance(node, ast.ClassDef) and node.bases:
            has_layer |= any(getattr(member, "name", "") in ("__call__", "setup") for member in node.body)
            has_module |= any(_mentions(base, "Module") for base in node.bases)
    uses_jax = any(name.partition(".")[0] in _FRAMEWORKS for name in imported)
    other_framework = any(name.partition(".")[0] in ("torch", "tensorflow", "keras") for name in imported)
    uses_keras, is_other_keras = any(name.partition(".")[0] == "keras" for name in imported), bool(other_keras(tree))
    is_script = any(isinstance(node, ast.If) and _mentions(node.test, "__main__") for node in tree.body)
    if uses_jax:
        may_hold_model = has_layer or has_module or is_script or bool(words & (WRAPPERS | MATMULS | _LAYERS))
    else:
        # A layer may get jax only through the project's own base class.
        packages = {"." if each.level else each.module.partition(".")[0] for each in imports_in(tree.body)}
        may_hold_model = has_layer and not other_framework and bool(packages - sys.stdlib_module_names)
    if uses_keras and not is_other_keras:
        uses_jax = True
        may_hold_model |= bool(_KERAS_MODELS & words.union(*(name.split(".") for name in imported)))
    libraries = {library for library in _PRELOADABLE if any(f"{name}.".startswith(f"{library}.") for name in imported)}
    has_hook |= HOOK in words
    return Survey(has_hook, may_hold_model or has_hook, frozenset(libraries), uses_jax, is_other_keras)


def _mentions(expression: ast.expr, word: str) -> bool:
    """Not by `ast.unparse`, which recurses."""
    return any(word in part for node in ast.walk(expression) for part in vars(node).values() if isinstance(part, str))
