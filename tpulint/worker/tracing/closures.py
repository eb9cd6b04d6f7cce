"""Names the weights of an NNX or Equinox module that a call closes over, as `jax.vmap(model)` does."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import jax

from tpulint.ir.program import Program
from tpulint.worker.tracing.frameworks import framework_of

_DEEPEST = 4


def closure_names(callee: Any, closed: Any, program: Program) -> dict[int, str]:
    tracers = [value for value in closed.consts if isinstance(value, jax.core.Tracer)]
    names = {
        id(leaf): f"model.{jax.tree_util.keystr(path, simple=True, separator='.')}"
        for module in (_modules_in(callee, _DEEPEST) if tracers else ())
        for path, leaf in jax.tree.leaves_with_path(module)
    }
    inputs = program.body.inputs[len(closed.jaxpr.invars) :]
    return {tensor.id: names[id(value)] for tensor, value in zip(inputs, tracers) if id(value) in names}


def _modules_in(value: Any, depth: int) -> Iterator[Any]:
    if framework_of(type(value)) in ("nnx", "equinox") and not hasattr(value, "__wrapped__"):
        yield value
    elif depth and callable(value):
        inner = [getattr(value, name, None) for name in ("__wrapped__", "__self__")]
        if inspect.isfunction(value) and inner[0] is None:
            inner += [value.__globals__.get(name) for name in value.__code__.co_names]
            for cell in value.__closure__ or ():
                # One whose variable is not set yet is empty.
                with contextlib.suppress(ValueError):
                    inner.append(cell.cell_contents)
        for each in inner:
            yield from _modules_in(each, depth - 1) if inspect.isroutine(each) or framework_of(type(each)) else ()
