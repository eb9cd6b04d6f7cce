"""Tells from a file's syntax whether its Keras code is for another backend than JAX."""

import ast
from typing import NamedTuple

from tpulint.source.bindings import imports_in
from tpulint.source.syntax import dotted_name, last_name

BACKEND_VARIABLE = "KERAS_BACKEND"
_JAX = {"jax", "flax", "equinox", "haiku"}
_MODEL_PARTS = {"Model", "Sequential", "layers", "models", "applications"}
_TF_KERAS = ("tensorflow.keras", "tensorflow.python.keras", "tensorflow.compat.v1.keras", "tf_keras")


class OtherKeras(NamedTuple):
    line: int
    reason: str
    advice: str


def other_backend(backend: str, line: int = 1) -> OtherKeras:
    return OtherKeras(
        line,
        f"it runs Keras on the {backend} backend, and tpulint checks only the jax backend",
        f"set {BACKEND_VARIABLE} to 'jax' before keras is imported, or leave the choice to the environment",
    )


def other_keras(tree: ast.Module) -> OtherKeras | None:
    """None for a file that also uses jax, which may have Keras only for its data."""
    nodes = list(ast.walk(tree))
    imports = list(imports_in(nodes))
    packages = {each.dotted.partition(".")[0] for each in imports}
    if packages & _JAX or not packages & {"keras", "tensorflow", "tf_keras"}:
        return None
    chosen = [(node.lineno, value) for node in nodes if isinstance(node, ast.stmt) and (value := _backend_set(node))]
    named = [(line, str(value.value)) for line, value in chosen if isinstance(value, ast.Constant)]
    if named and len(named) == len(chosen) and all(backend not in ("jax", "") for _, backend in named):
        return other_backend(named[0][1], named[0][0])
    if "keras" in packages:
        return None
    meaning = {each.name: each.dotted for each in imports}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Name):
            root, dot, rest = dotted_name(node).partition(".")
            dotted = (root if root == "tensorflow" else meaning.get(root, "")) + dot + rest
            if dotted.startswith(_TF_KERAS) and _MODEL_PARTS & set(dotted.split(".")):
                reason = "it uses tf.keras, which runs on TensorFlow, and tpulint checks only Keras 3 on jax"
                return OtherKeras(node.lineno, reason, "use `import keras` in its place, and `keras.ops` for `tf` ops")
    return None


def _backend_set(node: ast.stmt) -> ast.expr | None:
    match node:
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=name))]) if name == BACKEND_VARIABLE:
            return node.value
        case ast.Expr(value=ast.Call(func=func, args=[value])) if last_name(func) == "set_backend":
            return value
    return None
