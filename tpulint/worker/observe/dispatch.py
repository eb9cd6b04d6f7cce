"""The private parts of jax that a run needs, all in this file. `tests/worker/test_dispatch.py` pins them.

Wrapping `jax.jit` would miss eager ops, `pmap`, an unjitted `scan`, and a jitted function under an eager transform.
They all pass through the two functions that are replaced here.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax._src import core, pjit, source_info_util
from jax._src.interpreters import pxla
from jax._src.lax import lax
from jax._src.random.prng import PRNGKeyArray

ARRAY_TYPE: Any = pxla.xc.ArrayImpl  # type: ignore[attr-defined]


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


def is_tracing() -> bool:
    return not core.trace_state_clean()


def _has_plain_arrays(closed: Any) -> bool:
    """A mutable `Ref`, a token or a user-defined type has no placeholder."""
    return all(isinstance(aval, core.ShapedArray) for aval in closed.out_avals) and not any(
        aval.is_high for aval in closed.in_avals
    )


def intercept(answer: Callable[[Dispatch], Sequence[Any]]) -> None:
    run_call: Any = pjit._run_python_pjit
    run_jaxpr: Any = pjit._pjit_call_impl_python

    def call(p: Any, leaves: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if is_tracing() or not _has_plain_arrays(p.params["jaxpr"]):
            return run_call(p, leaves, function, args, kwargs)
        names = [""] * len(p.consts) + list(p.arg_names or [""] * (len(leaves) - len(p.consts)))

        def execute() -> Any:
            return run_call(p, leaves, function, args, kwargs)[1]

        results = list(answer(Dispatch(p.params, leaves, execute, names, function, args, kwargs)))
        # With no executable, jax keeps no fast path, and so the next call comes here too.
        return jax.tree.unflatten(p.out_tree, results), results, p.out_tree, leaves, p.params["jaxpr"], None, None, []

    def transformed_call(*leaves: Any, **params: Any) -> Any:
        dispatch = Dispatch(params, leaves, lambda: run_jaxpr(*leaves, **params)[0])
        return list(answer(dispatch) if _has_plain_arrays(dispatch.closed) else dispatch.execute())

    pjit._run_python_pjit = call  # type: ignore[assignment]
    pjit.jit_p.def_impl(transformed_call)


def intercept_lowering(lower: Callable[[Callable[[], Any], Callable[..., Dispatch], Any], Any]) -> None:
    """`lower` is given the real lowering to call, a way to make a Dispatch of leaves, and the results' tree."""
    real = jax.stages.Traced.lower

    def replacement(traced: Any, **options: Any) -> Any:
        if is_tracing() or not _has_plain_arrays(traced.jaxpr):
            return real(traced, **options)

        def dispatch_of(leaves: Sequence[Any], execute: Callable[[], Sequence[Any]]) -> Dispatch:
            names = traced.jaxpr.jaxpr.debug_info.safe_arg_names(len(traced.jaxpr.in_avals))
            return Dispatch(traced._params, [*traced._consts, *leaves], execute, names, traced.jaxpr)

        return lower(lambda: real(traced, **options), dispatch_of, traced.out_tree)

    jax.stages.Traced.lower = replacement  # type: ignore[method-assign, assignment]


def intercept_sharded_fills(fill: Callable[[Any, Any], Any]) -> None:
    """A sharded `jnp.zeros` copies one shard to every device, and is no op. `fill` may answer for its type instead."""
    real = lax.full

    def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Any:
        if sharding is not None and sharding._is_concrete and not is_tracing():
            like = jax.eval_shape(lambda: real(shape, fill_value, dtype))
            if (answer := fill(like, sharding)) is not None:
                return answer
        return real(shape, fill_value, dtype, sharding=sharding)

    lax.full = full


def assemble(aval: Any, sharding: Any, shard: Any, *, committed: bool) -> Any:
    """An array with this NumPy array on each device. No public function sets the weak type or leaves it uncommitted."""
    devices = list(sharding._addressable_device_assignment)
    return pxla.batched_device_put(aval, sharding, [shard] * len(devices), devices, committed=committed)


def stored_aval(aval: Any) -> Any:
    """For a PRNG key, the integers behind it."""
    return core.physical_aval(aval)


def as_key(aval: Any, data: Any) -> Any:
    return PRNGKeyArray(aval.dtype._impl, data)


def hide_from_tracebacks(folder: str) -> None:
    """So that jax names the user's line in its errors, and not one of these files."""
    source_info_util.register_exclusion(folder)
