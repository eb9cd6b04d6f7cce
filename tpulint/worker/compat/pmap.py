"""`jax.pmap` as `jit` of `shard_map`, which is what it is in newer versions of jax.

In older ones it has a dispatch and a primitive of its own, which take only real devices and pass by every hook.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpulint.worker.compat.dispatch import committed_sharding, is_tracing
from tpulint.worker.compat.version import jax_version

_AXIS = "devices"


def _is_none(value: Any) -> bool:
    return value is None


def _positions(numbers: int | Sequence[int]) -> tuple[int, ...]:
    return (numbers,) if isinstance(numbers, int) else tuple(numbers)


def _pmap(
    fun: Callable[..., Any],
    axis_name: Any = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Sequence[int] = (),
    devices: Sequence[Any] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Sequence[int] = (),
) -> Any:
    name = _AXIS if axis_name is None else axis_name
    static, donated = _positions(static_broadcasted_argnums), _positions(donate_argnums)

    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, name)

    def with_axis(axis: int | None, results: Any) -> Any:
        return results if axis is None else jax.tree.map(lambda x: jax.lax.expand_dims(x, [axis]), results)

    @functools.cache
    def jit_for(fun: Any, tree: Any, axes: tuple[int | None, ...], statics: Any, size: int, is_outermost: bool) -> Any:
        def _fun(*leaves: Any) -> Any:
            args, kwargs = tree.unflatten(x if a is None else jax.lax.squeeze(x, [a]) for x, a in zip(leaves, axes))
            result = fun(*(dict(statics).get(place, arg) for place, arg in enumerate(args)), **kwargs)
            return jax.tree.map(with_axis, out_axes, result, is_leaf=_is_none)

        mesh = Mesh(np.array((jax.devices(backend) if devices is None else devices)[:size]), (name,))
        in_specs, out_specs = tuple(map(spec, axes)), jax.tree.map(spec, out_axes, is_leaf=_is_none)
        mapped = jax.shard_map(_fun, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        places = tree.unflatten(range(len(axes)))[0]
        options: dict[str, Any] = {"donate_argnums": jax.tree.leaves([places[p] for p in donated if p < len(places)])}
        if is_outermost:
            options["in_shardings"] = tuple(NamedSharding(mesh, each) for each in in_specs)
        return jax.jit(mapped, **options), options.get("in_shardings")

    def prepared(fun: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        call = tuple(None if place in static else arg for place, arg in enumerate(args)), kwargs
        leaves, tree = jax.tree.flatten(call)
        axes = tuple(jax.api_util.flatten_axes("pmap in_axes", tree, (_dynamic_axes(in_axes, static), 0)))
        sizes = {np.shape(x)[axis] if np.ndim(x) > axis else None for x, axis in zip(leaves, axes) if axis is not None}
        if len(sizes) != 1 or None in sizes:
            shapes = [np.shape(x) for x, axis in zip(leaves, axes) if axis is not None]
            raise ValueError(f"pmap needs arguments whose mapped axes have one size, but got the shapes {shapes}")
        jitted, shardings = jit_for(fun, tree, axes, tuple((p, args[p]) for p in static), *sizes, not is_tracing())
        return jitted, list(map(_placed, leaves, shardings)) if shardings else leaves

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        jitted, leaves = prepared(fun, args, kwargs)
        return jitted(*leaves)

    def lower(*args: Any, **kwargs: Any) -> Any:
        jitted, leaves = prepared(fun, args, kwargs)
        flat = jitted.lower(*leaves)
        # What it compiles to takes the arguments that are not static.
        tree: Any = jax.tree.structure((tuple(arg for place, arg in enumerate(args) if place not in static), kwargs))
        return jax.stages.Lowered(flat._lowering, tree.unflatten(flat.args_info[0]), flat.out_tree)

    wrapped.lower = lower  # type: ignore[attr-defined]
    return wrapped


def _dynamic_axes(in_axes: Any, static: tuple[int, ...]) -> Any:
    is_each = isinstance(in_axes, tuple | list)
    return tuple(None if place in static else axis for place, axis in enumerate(in_axes)) if is_each else in_axes


def _placed(value: Any, sharding: Any) -> Any:
    """`pmap` moves an argument that lies elsewhere, and `jit` refuses it."""
    own = committed_sharding(value) if isinstance(value, jax.Array) else None
    return value if own is None or own == sharding else jax.device_put(value, sharding)


def _rows(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (_AXIS,)), PartitionSpec(_AXIS))


def _device_put_sharded(shards: Sequence[Any], devices: Sequence[Any]) -> Any:
    if len(shards) != len(devices):
        raise ValueError(f"len(shards) = {len(shards)} must equal len(devices) = {len(devices)}.")

    def stack(*parts: Any) -> Any:
        return jnp.stack(parts) if isinstance(parts[0], jax.Array) else np.stack(parts)

    return jax.device_put(jax.tree.map(stack, *shards), _rows(devices))


def _device_put_replicated(x: Any, devices: Sequence[Any]) -> Any:
    """jax's own copies a placeholder into real memory, once for each device."""
    copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(devices), *np.shape(leaf))), x)
    return jax.device_put(copies, _rows(devices))


def modernise_pmap() -> None:
    """For the rest of the process."""
    if jax_version() < (0, 10):
        vars(jax).update(
            pmap=_pmap, device_put_sharded=_device_put_sharded, device_put_replicated=_device_put_replicated
        )
