"""Says where a call's results would lie, without asking the partitioner."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from tpulint.worker.compat.dispatch import Dispatch, committed_sharding


def result_shardings(dispatch: Dispatch) -> Sequence[tuple[Any, bool]]:
    """Each result's sharding, and whether it is a guess at what sharding propagation would choose."""
    jaxpr, stated = dispatch.closed.jaxpr, dispatch.shardings("out")
    inputs = [given or committed_sharding(leaf) for given, leaf in zip(dispatch.shardings("in"), dispatch.leaves)]
    constrained = _constrained(jaxpr)
    known = [sharding for sharding in (*stated, *inputs, *constrained.values()) if sharding is not None]
    meshes = [dispatch.mesh, *(getattr(sharding, "mesh", None) for sharding in known)]
    mesh = next((mesh for mesh in meshes if isinstance(mesh, jax.sharding.Mesh)), None)
    if mesh is None:
        device = next((sharding for sharding in known if len(sharding.device_set) == 1), None)
        return [(sharding or device, False) for sharding in stated]
    like_input = {aval.shape: s for aval, s in zip(dispatch.closed.in_avals, inputs) if isinstance(s, NamedSharding)}
    shardings = []
    for var, sharding in zip(jaxpr.outvars, stated):
        pinned = constrained.get(id(var)) or (var.aval.sharding if any(var.aval.sharding.spec) else None)
        if sharding or pinned:
            shardings.append((sharding or NamedSharding(mesh, pinned.spec), False))  # type: ignore[union-attr]
        else:
            is_guess = bool(var.aval.shape) and mesh.size > 1 and not mesh.are_all_axes_explicit
            like = like_input.get(var.aval.shape) if is_guess else None
            shardings.append((like or NamedSharding(mesh, PartitionSpec()), is_guess))
    return shardings


def _constrained(jaxpr: Any) -> dict[int, Any]:
    """By the id of a variable, the sharding that the program itself gives it."""
    found = {}
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "sharding_constraint" and isinstance(params["sharding"], NamedSharding):
            if PartitionSpec.UNCONSTRAINED not in params["sharding"].spec:
                found[id(equation.outvars[0])] = params["sharding"]
        elif name == "shard_map":
            for var, spec in zip(equation.outvars, params["out_specs"]):
                found[id(var)] = NamedSharding(params["mesh"], spec)
    return found
