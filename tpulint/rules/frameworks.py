"""Remedies in the terms of the user's framework.

jax's own transforms fail around the modules of Linen, NNX and Haiku, which keep state, and on an Equinox module, whose
leaves are not all arrays. Each library has its own in their place.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import Literal

from tpulint.ir.program import Frame, Program
from tpulint.ir.traversal import every_op
from tpulint.source.bindings import imports_in
from tpulint.source.files import Sources
from tpulint.source.text import Unreadable

Framework = Literal["jax", "linen", "nnx", "equinox", "haiku", "keras"]
_PACKAGES: dict[str, Framework] = {
    "flax.linen": "linen",
    "flax.nnx": "nnx",
    "equinox": "equinox",
    "haiku": "haiku",
    "keras": "keras",
}
REMAT: dict[Framework, str] = {
    "jax": "jax.checkpoint",
    "linen": "nn.remat",
    "nnx": "nnx.remat",
    "equinox": "eqx.filter_checkpoint",
    "haiku": "hk.remat",
    "keras": "keras.remat",
}
SCAN_OVER_LAYERS: dict[Framework, str] = {
    "jax": "lax.scan",
    "linen": "nn.scan",
    "nnx": "nnx.scan",
    "equinox": "lax.scan over the arrays that eqx.partition takes from layers made by eqx.filter_vmap",
    "haiku": "hk.layer_stack",
    "keras": "keras.ops.scan",
}
SCAN_OVER_TIME = SCAN_OVER_LAYERS | {"equinox": "lax.scan", "haiku": "hk.scan, with its modules made outside it"}
_LIFTED: dict[Framework, dict[str, str]] = {
    "linen": {"branch": "nn.cond or nn.while_loop", "count": "nn.while_loop"},
    "nnx": {"branch": "nnx.cond or nnx.while_loop", "count": "nnx.fori_loop"},
    "haiku": {"branch": "hk.cond or hk.while_loop", "count": "hk.fori_loop"},
}
_WHILE_INITIALISING: dict[Framework, str] = {"linen": "self.is_initializing()", "haiku": "hk.running_init()"}


def framework_in(trees: Iterable[ast.Module]) -> Framework:
    """That of the first file which imports one."""
    for tree in trees:
        imported = {f"{each.dotted}." for each in imports_in(ast.walk(tree))}
        for package, framework in _PACKAGES.items():
            if any(name.startswith(f"{package}.") for name in imported):
                return framework
    return "jax"


def framework_at(frames: Iterable[Frame], sources: Sources) -> Framework:
    """`frames` are innermost first."""

    def trees() -> Iterable[ast.Module]:
        for path in dict.fromkeys(frame.path for frame in frames):
            try:
                yield sources.text(path).parse()
            except Unreadable:
                continue

    return framework_in(trees())


def framework_of(program: Program, sources: Sources, first: Sequence[Frame] = ()) -> Framework:
    """A script may import Keras only for its data, so there the program decides."""
    if program.is_keras:
        return "keras"
    found = framework_at((*first, *(frame for op in every_op(program.body) for frame in op.frames)), sources)
    return "jax" if found == "keras" else found


def static_argument(framework: Framework) -> str:
    """How to keep a value out of the trace."""
    if framework == "equinox":
        return "keep it a Python value, which eqx.filter_jit does not trace"
    return "pass it through static_argnums"


def around_modules(framework: Framework, construct: str) -> str:
    """What to add to advice on `lax`'s control flow."""
    if construct not in _LIFTED.get(framework, {}):
        return ""
    first = _WHILE_INITIALISING.get(framework)
    return f"; around modules use {_LIFTED[framework][construct]}" + f", and call them directly if {first}" * bool(
        first
    )


def donation(jit: str, names: Sequence[str]) -> str:
    """`jit` is `Program.jitted_by`. `names` are those of the arguments to donate, if they have any."""
    if jit.startswith("eqx."):
        return f'pass donate="all" to {jit}, or "all-except-first" to keep its first argument'
    if names and jit != "jax.pmap":
        return f"pass donate_argnames={tuple(names)!r} to {jit or 'jit'}"
    return f"pass donate_argnums to {jit or 'jit'}"
