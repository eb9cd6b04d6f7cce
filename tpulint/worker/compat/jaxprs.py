"""The parts of jaxprs and tracers that `jax.extend` does not document, or that differ between versions."""

import itertools
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval


def equation_of(value: Any) -> Any:
    """The equation that made a tracer. None for an input of the trace, and for anything else."""
    return getattr(value, "parent", None)


def result_index(tracer: Any) -> int:
    """Which of its equation's results a tracer is."""
    return int(tracer.parent.outvars.index(tracer.val))


def operands_of(tracer: Any) -> Sequence[Any]:
    """The tracers that went into its equation."""
    return tuple(tracer.parent.in_tracers)


def traced_stack(equation: Any) -> Iterable[tuple[CodeType, int]]:
    """The code and the instruction of each frame under which it was traced, innermost first."""
    traceback = equation.source_info.traceback
    stack = zip(*traceback.raw_frames()) if traceback else ()
    # Older versions go on past a jit, to whichever of its callers was the first to trace it.
    return itertools.takewhile(lambda entry: entry[0].co_name != "_create_pjit_jaxpr", stack)


def without_dead_code(jaxpr: Any) -> Any:
    """It keeps all of its inputs."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def used_inputs(jaxpr: Any) -> Sequence[bool]:
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]


def embeds_constants() -> bool:
    """Whether jit compiles the arrays that it closes over into the executable. Newer versions never do."""
    return not jax.config.values.get("jax_use_simplified_jaxpr_constants", True)


def runs_on_host(equation: Any) -> bool:
    """`compute_on` is a primitive in newer versions of jax, and a mark on each equation in older ones."""
    return "device_host" in (equation.params.get("compute_type"), getattr(equation.ctx, "compute_type", None))


def is_in_host_memory(placed: Any) -> bool:
    """Of an array's type or of a sharding."""
    space = getattr(getattr(placed, "memory_space", None), "name", None)
    return space == "Host" or getattr(placed, "memory_kind", None) == "pinned_host"


def constants_of(params: Any) -> Iterable[tuple[Any, Any]]:
    """The variables that an equation's bodies close over, with their values."""
    bodies = (each for value in params.values() for each in (value if isinstance(value, tuple) else (value,)))
    return (pair for body in bodies if isinstance(body, ClosedJaxpr) for pair in zip(body.jaxpr.constvars, body.consts))


def open_jaxpr(jaxpr: Any) -> tuple[Any, list[Any]]:
    """The Jaxpr and the constants of a Jaxpr or a ClosedJaxpr, which newer versions have as one class."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def rebuilt_jaxpr(jaxpr: Any, equations: list[Any], consts: list[Any]) -> Any:
    inner = open_jaxpr(jaxpr)[0].replace(eqns=equations)
    return jaxpr.replace(jaxpr=inner, consts=consts) if isinstance(jaxpr, ClosedJaxpr) else inner
