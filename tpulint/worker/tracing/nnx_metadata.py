"""Gives NNX variables the shardings that their metadata names, for models that do not apply it as they are built."""

import sys
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from tpulint.worker.tracing.shardings import named_sharding_of


def _logical_rules() -> tuple[Any, ...]:
    spmd = sys.modules.get("flax.core.spmd")
    return tuple(spmd.get_logical_axis_rules() or ()) if spmd else ()


def with_stated_shardings(state: Any, nnx: Any) -> Any:
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size <= 1:
        return state

    def placed(variable: Any) -> Any:
        metadata = variable.get_metadata() if isinstance(variable, nnx.Variable) else {}
        names = next(filter(None, map(metadata.get, ("out_sharding", "sharding_names", "sharding"))), None)
        if not isinstance(names, tuple | list | PartitionSpec):
            return variable
        rules = (*metadata.get("sharding_rules", ()), *_logical_rules(), *((axis, axis) for axis in mesh.axis_names))
        sharding = NamedSharding(mesh, _physical(tuple(names), rules))

        def abstract(array: Any) -> Any:
            if named_sharding_of(array) or len(names) > len(array.shape):
                return array
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        return jax.tree.map(abstract, variable)

    return jax.tree.map(placed, state, is_leaf=lambda node: isinstance(node, nnx.Variable))


def _physical(names: tuple[Any, ...], rules: tuple[Any, ...]) -> PartitionSpec:
    """As in Flax, the earlier rule wins a mesh axis. A dimension may name several axes."""
    found: dict[str, tuple[str, ...]] = {}
    dimensions = [name if isinstance(name, tuple) else (name,) for name in names]
    for logical, physical in rules:
        axes = (physical,) if isinstance(physical, str) else tuple(physical or ())
        is_free = not any(axis in taken for taken in found.values() for axis in axes)
        if is_free and any(logical in dimension for dimension in dimensions):
            found.setdefault(logical, axes)
    return PartitionSpec(*(sum((found.get(name, ()) for name in each), ()) or None for each in dimensions))
