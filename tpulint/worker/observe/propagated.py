"""The shardings that the compiler would choose for a call's results, so that the next call can start from them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from jax.sharding import NamedSharding, PartitionSpec

from tpulint.ir.program import Spec
from tpulint.worker.compat.dispatch import Dispatch, committed_sharding
from tpulint.worker.tracing.flatten import Placement, to_program

_MOST_EQUATIONS = 1000
"""A longer call is a model's step, whose results are mostly shaped and split like its arguments."""


def propagated_shardings(dispatch: Dispatch, mesh: Any) -> Sequence[Any] | None:
    if len(dispatch.closed.jaxpr.eqns) > _MOST_EQUATIONS:
        return None
    given = (stated or committed_sharding(leaf) for stated, leaf in zip(dispatch.shardings("in"), dispatch.leaves))
    return _propagated(dispatch.closed, tuple(given), tuple(dispatch.shardings("out")), mesh)


@functools.lru_cache(maxsize=256)
def _propagated(closed: Any, given: tuple[Any, ...], stated: tuple[Any, ...], mesh: Any) -> Sequence[Any] | None:
    sharding = to_program(closed, placement=Placement(values=given, result_shardings=stated)).sharding
    if not sharding or not any(map(any, sharding.outputs)):
        # As from `jit(optimizer.init)`, which reads no argument: jax may leave such results on no mesh at all.
        return None
    return [NamedSharding(mesh, _as_result(spec, aval, mesh)) for spec, aval in zip(sharding.outputs, closed.out_avals)]


def _as_result(spec: Spec, aval: Any, mesh: Any) -> PartitionSpec:
    """A result is split only evenly, and over whole axes."""
    entries = []
    for axes, size in zip(spec, getattr(aval, "shape", ())):
        whole = [axis for axis in axes or () if mesh.shape.get(axis.name) == axis.size]
        divides = size % math.prod(axis.size for axis in whole) == 0
        entries.append(tuple(axis.name for axis in whole) if whole and divides else None)
    while entries and entries[-1] is None:
        entries.pop()
    return PartitionSpec(*entries)
