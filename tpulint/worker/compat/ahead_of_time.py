"""Answers `jit(f).lower(...).compile()` without XLA's CPU compiler, which is slow and refuses Pallas kernels.

The script gets jax's own `Lowered` and `Compiled`. Only the lowering and the executable inside them are replaced.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
from jax._src import pjit
from jax.experimental.layout import Layout

from tpulint.worker.compat.dispatch import Dispatch, committed_sharding, has_plain_arrays, is_tracing
from tpulint.worker.compat.patches import wrap


class Answers(Protocol):
    """What stands in for the compiler and the device, for one lowered call."""

    @property
    def in_shardings(self) -> Sequence[Any]: ...
    @property
    def out_shardings(self) -> Sequence[Any]: ...
    def memory_analysis(self) -> Any: ...
    def cost_analysis(self) -> dict[str, float]: ...
    @property
    def on_compile(self) -> Callable[[], None]: ...
    @property
    def run(self) -> Callable[[Dispatch], Sequence[Any]]: ...


class _Origin(NamedTuple):
    """What a `Traced` was made from, which it does not keep."""

    jitted: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def leaves(self) -> list[Any]:
        info = self.jitted._jit_info
        static = {place % max(len(self.args), 1) for place in info.static_argnums if place < len(self.args)}
        args = [arg for place, arg in enumerate(self.args) if place not in static]
        return jax.tree.leaves((args, {k: v for k, v in self.kwargs.items() if k not in info.static_argnames}))


class _Lowering:
    """It lowers only if the script reads the result, and then for a TPU."""

    const_args = ()

    def __init__(self, traced: Any, lower: Callable[..., Any], answers_for: Callable[[Dispatch], Answers]) -> None:
        self.traced, self.lower = traced, lower
        self.call = _lowered_call(traced)
        self.answers = answers_for(self.call)

    @functools.cached_property
    def _real(self) -> Any:
        try:
            return self.lower(lowering_platforms=("tpu",))._lowering
        except Exception:
            # A callback's lowering needs a live TPU. If the CPU's fails too, that error shows the first as its context.
            return self.lower()._lowering

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def compile(self, **_: object) -> "_Executable":
        self.answers.on_compile()
        return _Executable(self)


class _Executable:
    def __init__(self, lowering: _Lowering) -> None:
        self._lowering, self._answers, self._call = lowering, lowering.answers, lowering.call
        self._consts = _consts(lowering.traced)
        self.in_avals, self.out_avals = self._call.closed.in_avals[len(self._consts) :], self._call.closed.out_avals
        self.memory_analysis, self.cost_analysis = self._answers.memory_analysis, self._answers.cost_analysis

    def as_text(self) -> Any:
        """The compiler's input, for want of its output."""
        return self._lowering.as_text("hlo")

    def runtime_executable(self) -> None:
        """jax documents None for a backend that has none."""

    @property
    def _in_shardings(self) -> list[Any]:
        return list(self._answers.in_shardings[len(self._consts) :])

    @property
    def _out_shardings(self) -> list[Any]:
        return list(self._answers.out_shardings)

    @property
    def _xla_in_layouts(self) -> list[Any]:
        return list(map(_layout, self.in_avals, self._call.params["in_layouts"][len(self._consts) :]))

    @property
    def _xla_out_layouts(self) -> list[Any]:
        return list(map(_layout, self.out_avals, self._call.params["out_layouts"]))

    def create_cpp_call(self, params: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            leaves, tree = jax.tree.flatten((args, kwargs))
            if is_tracing() and tree == params.in_tree:
                # A file that is only checked runs inside a trace, and does not know it.
                return params.out_tree.unflatten(pjit.jit_p.bind(*self._consts, *leaves, **self._call.params))
            return jax.stages.Compiled.call(params, *args, **kwargs)[0]

        return call

    def call(self, *given: Any) -> Sequence[Any]:
        names = self._call.names[len(self._consts) :]
        wrong = [
            f"Argument '{name}' compiled with {aval.str_short()} and called with {actual.str_short()}"
            for name, aval, actual in zip(names, self.in_avals, map(jax.typeof, given))
            if (aval.shape, aval.dtype) != (actual.shape, actual.dtype)
        ]
        if wrong:
            title = "Argument types differ from the types for which this computation was compiled."
            raise TypeError("\n".join([title, *wrong[:5]]))
        # The arguments go where those that it was lowered for lay, wherever they come from.
        lowered = zip(self._call.shardings("in"), self._call.leaves)
        params = self._call.params | {"in_shardings": tuple(own or committed_sharding(leaf) for own, leaf in lowered)}

        def execute() -> Any:
            args, kwargs = self._lowering.traced.in_tree.unflatten(given)
            return jax.tree.leaves(self._on_cpu(*args, **kwargs))

        leaves = [*self._consts, *given]
        return self._answers.run(Dispatch(params, leaves, execute, self._call.names, self._call.closed))

    @functools.cached_property
    def _on_cpu(self) -> Any:
        return self._lowering.lower().compile()


def _layout(aval: Any, stated: Any) -> Any:
    return stated if isinstance(stated, Layout) else Layout(tuple(range(aval.ndim)), ())


def _consts(traced: Any) -> list[Any]:
    """The arrays that the function closes over and takes as its first arguments."""
    return list(traced._consts if hasattr(traced, "_consts") else traced._args_flat[: traced._num_consts])


def _lowered_call(traced: Any) -> Dispatch:
    closed, origin = traced.jaxpr, traced._tpulint_origin
    leaves = [*_consts(traced), *origin.leaves()]
    if len(leaves) != len(closed.in_avals):
        leaves = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.in_avals]
    names = closed.jaxpr.debug_info.safe_arg_names(len(leaves))
    return Dispatch(traced._params, leaves, tuple, names, origin.jitted._fun, origin.args, origin.kwargs)


def intercept_ahead_of_time(answers_for: Callable[[Dispatch], Answers], is_wanted: Callable[[], bool]) -> None:
    """`answers_for` is given each call as it is lowered, with the arguments or shapes that it is lowered for."""

    def noting_origin(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def jit_trace(jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
            traced = real(jitted, *args, **kwargs)
            traced._tpulint_origin = _Origin(jitted, args, kwargs)
            return traced

        return jit_trace

    def put_off(real: Callable[..., Any]) -> Callable[..., Any]:
        def lower(traced: Any, **options: Any) -> Any:
            # `jax.export` gives private parameters, and wants nothing but the lowering.
            is_plain = not options.get("_private_parameters") and has_plain_arrays(traced.jaxpr)
            if not (is_plain and hasattr(traced, "_tpulint_origin") and is_wanted()):
                return real(traced, **options)
            given = {name: value for name, value in options.items() if value}
            lowering: Any = _Lowering(traced, lambda **more: real(traced, **more | given), answers_for)
            out_tree = traced.out_tree if hasattr(traced, "out_tree") else traced._out_tree
            return jax.stages.Lowered(lowering, traced.args_info, out_tree)

        return lower

    wrap(pjit, "jit_trace", noting_origin)
    # Making one jitted function gives the class of them all its methods anew.
    jax.jit(lambda: None)
    wrap(jax.stages.Traced, "lower", put_off)
