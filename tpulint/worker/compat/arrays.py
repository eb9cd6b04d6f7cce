"""Builds concrete arrays, and hooks the ways in which they are filled, moved and read without a jit."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import pxla
from jax._src.lax import lax

from tpulint.worker.compat.dispatch import is_tracing
from tpulint.worker.compat.names import PRNGKeyArray
from tpulint.worker.compat.patches import Wrapper, wrap
from tpulint.worker.compat.virtual.arrays import placed
from tpulint.worker.compat.virtual.devices import is_virtual

ARRAY_TYPE: Any = pxla.xc.ArrayImpl  # type: ignore[attr-defined]


def attributes_of(value: Any) -> dict[str, Any]:
    """The `__dict__` of a concrete array, or of a PRNG key's data. For anything else, a dict that nothing keeps."""
    stored = value._base_array if type(value) is PRNGKeyArray else value
    return vars(stored) if type(stored) is ARRAY_TYPE else {}


def assemble(aval: Any, sharding: Any, make_shard: Callable[[tuple[int, ...], Any], Any], *, committed: bool) -> Any:
    """An array with `make_shard(shape, dtype)` on each device. No public function can make it weak or uncommitted."""
    stored: Any = core.physical_aval(aval)
    if is_virtual(sharding):
        return placed(aval, sharding, make_shard(stored.shape, stored.dtype), committed=committed)
    devices = list(sharding._addressable_device_assignment)
    shards = [make_shard(sharding.shard_shape(stored.shape), stored.dtype)] * len(devices)
    array = pxla.batched_device_put(stored, sharding, shards, devices, committed=committed)
    return array if stored.dtype == aval.dtype else PRNGKeyArray(aval.dtype._impl, array)


def intercept_sharded_fills(fill: Callable[[Any, Any], Any]) -> None:
    """A sharded `jnp.zeros` is no jitted op. `fill(like, sharding)` gives its result, or None to have it computed."""
    real = lax.full

    def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Any:
        if sharding is not None and sharding._is_concrete and not is_tracing():
            like = jax.eval_shape(lambda: real(shape, fill_value, dtype))
            if (answer := fill(like, sharding)) is not None:
                return answer
        return real(shape, fill_value, dtype, sharding=sharding)

    lax.full = full


def place_traced_fills(stands_for_eager: Callable[[], bool]) -> None:
    """Under a trace, jax drops the `device=` of `jnp.zeros`. This keeps it where the code would really run eagerly."""
    real = lax.full

    def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Any:
        filled = real(shape, fill_value, dtype, sharding=sharding)
        is_placed = isinstance(sharding, jax.sharding.NamedSharding) and sharding._is_concrete and stands_for_eager()
        return jax.device_put(filled, sharding) if is_placed else filled

    lax.full = full


def intercept_device_put(is_wanted: Callable[[Any], bool], move: Callable[[Any, Any, Any], Any]) -> None:
    """If any leaf `is_wanted`, each goes through `move(real_device_put, leaf, device)`."""
    real = jax.device_put

    @functools.wraps(real)
    def put(x: Any, device: Any = None, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(x)
        if is_tracing() or not any(map(is_wanted, leaves)):
            return real(x, device, **options)
        devices = jax.api_util.flatten_axes("device_put devices", tree, device)
        return jax.tree.unflatten(tree, map(functools.partial(move, real), leaves, devices))

    jax.device_put = put


def watch_device_put(note: Callable[[Any, Any], None]) -> None:
    """`note(value, device)` is called before each `jax.device_put`."""
    real = jax.device_put

    @functools.wraps(real)
    def put(x: Any, device: Any = None, **options: Any) -> Any:
        note(x, device)
        return real(x, device, **options)

    jax.device_put = put


def intercept_gathers(gather: Callable[[Any], Any]) -> None:
    """`gather(array)` gives the whole of it as a NumPy array, or None to have its shards joined."""

    def value(real: Any) -> property:
        return property(lambda self: real.__get__(self) if (whole := gather(self)) is None else whole)

    wrap(ARRAY_TYPE, "_value", value)


def intercept_reads(methods: Mapping[str, Wrapper], device_get: Wrapper, block_until_ready: Wrapper) -> None:
    """`methods` are those of every concrete array, by name."""
    for name, wrapper in methods.items():
        wrap(ARRAY_TYPE, name, wrapper)
    wrap(jax, "device_get", device_get)
    wrap(jax, "block_until_ready", block_until_ready)
