"""A missing function inside a step. It may yield a metric, and nothing that the model computes with."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from tpulint.worker.observe.standins.graph import Node
from tpulint.worker.observe.standins.ledger import LEDGER, Unknowable

_MOST_ARRAYS = 4
"""A metric takes a few arrays. An optimizer takes a tree of them."""


def has_tracer(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def refuse(node: Node) -> NoReturn:
    raise Unknowable(f"the step computes with {node}, which is not here", how_to_supply(node))


def how_to_supply(node: Node) -> str:
    origin = node.origin
    if origin.op == "file":
        return f"provide {origin.name}, or run the script without it"
    return f"install {origin.args[0]}, or name an interpreter that has it with --python"


class Metric:
    """It leaves a function as a scalar. Any use that could bear on the model's shapes or gradients is refused."""

    __array_priority__ = 1000

    def __init__(self, call: Node, scalar: Any) -> None:
        self._call, self._scalar = call, scalar

    def _combine(self, other: Any) -> "Metric":
        other = other._scalar if isinstance(other, Metric) else other
        return refuse(self._call) if jnp.ndim(other) else Metric(self._call, self._scalar + other)

    def _reduce(self, *_: Any, **__: Any) -> "Metric":
        return self

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        refuse(self._call)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("aval", "dtype", "sharding", "weak_type"):
            raise AttributeError(name)
        refuse(self._call)

    def __repr__(self) -> str:
        return f"<stand-in for {self._call}>"

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _combine
    mean = sum = max = min = astype = __neg__ = _reduce
    __iter__ = __getitem__ = __call__ = __matmul__ = __rmatmul__ = __array__ = _refuse


jax.tree_util.register_pytree_node(Metric, lambda metric: ([metric._scalar], None), lambda _, leaves: leaves[0])


def metric_from(call: Node) -> Metric:
    arguments = [*call.args, *call.kwargs.values()]
    tracers = [each for each in arguments if isinstance(each, jax.core.Tracer)]
    if len(tracers) > _MOST_ARRAYS or any(has_tracer(each) for each in arguments if not isinstance(each, jax.Array)):
        refuse(call)

    @jax.custom_vjp
    def unknown(*_: Any) -> Any:
        return jnp.zeros(())

    def backward(_: None, cotangent: Any) -> tuple[None, ...]:
        return (None,) * len(tracers) if isinstance(cotangent, SymbolicZero) else refuse(call)

    unknown.defvjp(lambda *_: (jnp.zeros(()), None), backward, symbolic_zeros=True)
    LEDGER.left_out[str(call)] = None
    return Metric(call, unknown(*tracers))
