"""Hooks the point at which jax hands a traced call to its compiler.

Wrapping `jax.jit` would miss eager ops, `pmap`, an unjitted `scan`, and a jitted function under an eager transform.
They all pass through the two functions that are replaced here.
"""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import jax
from jax._src import core, pjit

from tpulint.worker.compat.virtual import MOST_REAL_DEVICES


class Dispatch(NamedTuple):
    """A traced call that jax is about to compile and run."""

    params: dict[str, Any]
    leaves: Sequence[Any]
    execute: Callable[[], Sequence[Any]]
    names: Sequence[str] = ()
    function: Any = None
    """None under a transform, where only the jaxpr is left."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012

    @property
    def closed(self) -> Any:
        return self.params["jaxpr"]

    @property
    def source(self) -> tuple[str, str, int]:
        """The name, file and line of the traced function."""
        info = self.closed.jaxpr.debug_info
        return info.func_name, info.func_filename or "", info.func_lineno or 1

    @property
    def is_control_flow(self) -> bool:
        """Whether it is a `scan`, `while` or `cond` that was called outside jit."""
        return getattr(self.function, "_apply_primitive", False) and self.source[0] in ("scan", "while", "cond")

    @property
    def maps_over_large_slice(self) -> bool:
        """Whether it has code for each of more devices than are worth making real."""
        meshes = (each.params["mesh"] for each in self.closed.jaxpr.eqns if each.primitive.name == "shard_map")
        return any(mesh.size > MOST_REAL_DEVICES for mesh in meshes)

    @property
    def donated(self) -> Sequence[bool]:
        return tuple(self.params["donated_invars"])

    @property
    def mesh(self) -> Any:
        """The mesh that is in force, if any."""
        mesh = self.params["ctx_mesh"]
        return None if mesh is None or mesh.empty else mesh

    def shardings(self, side: str) -> list[Any]:
        """For side `in` or `out`: each sharding that the user gave to jit, or None."""
        return [s if isinstance(s, jax.sharding.Sharding) else None for s in self.params[f"{side}_shardings"]]


def committed_sharding(value: Any) -> Any:
    """The sharding that an argument binds the call to, if any."""
    if isinstance(value, jax.ShapeDtypeStruct):
        return value.sharding if value.sharding is not None and value.sharding._is_concrete else None
    is_array = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return value.sharding if is_array and getattr(value, "committed", False) else None


def is_tracing() -> bool:
    return not core.trace_state_clean()


def has_plain_arrays(closed: Any) -> bool:
    """A mutable `Ref`, a token or a user-defined type has no placeholder."""
    return all(isinstance(aval, core.ShapedArray) for aval in closed.out_avals) and not any(
        aval.is_high for aval in closed.in_avals
    )


def _split_python_pjit() -> Callable[..., Any]:
    """Older versions trace and run in one function. This makes it two, as in newer ones, and returns the second."""
    trace_and_run = pjit._python_pjit_helper  # type: ignore[attr-defined]
    # A copy of it, whose tracing only hands back the result that it is given in place of `jit_info`.
    run_traced = FunctionType(trace_and_run.__code__, vars(pjit) | {"_infer_params": lambda _, traced, *__: traced})

    def trace_then_run(function: Any, jit_info: Any, /, *args: Any, **kwargs: Any) -> Any:
        p, leaves = pjit._infer_params(function, jit_info, args, kwargs)
        return pjit._run_python_pjit(p, leaves, function, args, kwargs)

    pjit._python_pjit_helper = trace_then_run  # type: ignore[attr-defined]
    return lambda p, leaves, function, args, kwargs: run_traced(function, (p, leaves), *args, **kwargs)


def intercept(answer: Callable[[Dispatch], Sequence[Any]]) -> None:
    """`answer` gives the flat results of each call, in place of the compiler and the device."""
    run_call: Any = getattr(pjit, "_run_python_pjit", None) or _split_python_pjit()
    run_jaxpr: Any = pjit._pjit_call_impl_python

    def call(p: Any, leaves: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if is_tracing() or not has_plain_arrays(p.params["jaxpr"]):
            return run_call(p, leaves, function, args, kwargs)
        names = [""] * len(p.consts) + list(p.arg_names or [""] * (len(leaves) - len(p.consts)))

        def execute() -> Any:
            return run_call(p, leaves, function, args, kwargs)[1]

        results = list(answer(Dispatch(p.params, leaves, execute, names, function, args, kwargs)))
        # With no executable, jax keeps no fast path, and so the next call comes here too.
        return jax.tree.unflatten(p.out_tree, results), results, p.out_tree, leaves, p.params["jaxpr"], None, None, []

    def transformed_call(*leaves: Any, **params: Any) -> Any:
        dispatch = Dispatch(params, leaves, lambda: run_jaxpr(*leaves, **params)[0])
        return list(answer(dispatch) if has_plain_arrays(dispatch.closed) else dispatch.execute())

    pjit._run_python_pjit = call  # type: ignore[assignment]
    pjit.jit_p.def_impl(transformed_call)
