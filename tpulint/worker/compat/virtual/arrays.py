"""Arrays on virtual devices. Native code sees each whole on one device, and Python sees its sharding."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import core, dispatch
from jax._src.sharding_impls import physical_sharding
from jaxlib import xla_client

from tpulint.worker.compat.names import PRNGKeyArray, make_single_device_sharding
from tpulint.worker.compat.patches import Wrapper, wrap
from tpulint.worker.compat.virtual.devices import is_virtual

_ARRAY: Any = xla_client.ArrayImpl
_native_init, _native_put = _ARRAY.__init__, xla_client.batched_device_put
_KEY = "_tpulint_virtual"


class _Virtual(NamedTuple):
    whole: Any
    sharding: Any


def _virtual(value: Any) -> _Virtual | None:
    return vars(value).get(_KEY) if type(value) is _ARRAY else None


def on_data(change: Callable[[Any], Any], value: Any) -> Any:
    """Applies `change` to an array, or to a PRNG key's data."""
    if type(value) is PRNGKeyArray:
        return PRNGKeyArray(value._impl, change(value._base_array))
    return change(value) if type(value) is _ARRAY else value


def whole(value: Any) -> Any:
    """On the real device, if it was on virtual ones."""
    return on_data(lambda data: found.whole if (found := _virtual(data)) else data, value)


def _to_numpy(value: Any) -> Any:
    """Not by `np.asarray`, which would count as the user's read."""
    return whole(value)._value if type(value) is _ARRAY else value


def placed(aval: Any, sharding: Any, value: Any, *, committed: bool = True) -> Any:
    """`value` is the whole array, or the whole of a PRNG key's data."""
    # Raises jax's own error if the mesh does not divide the array.
    sharding.shard_shape(aval.shape)
    stored = core.physical_aval(aval)
    result = _ARRAY.__new__(_ARRAY)
    if stored.dtype == aval.dtype:
        _fill(result, aval, sharding, value, committed)
        return result
    _fill(result, stored, physical_sharding(aval, sharding), getattr(value, "_base_array", value), committed)
    return PRNGKeyArray(aval.dtype._impl, result)


def on_device(device: Any, value: Any, like: Any = None) -> Any:
    """The whole of an array on a real device, uncommitted. `like` gives its type, if it is no jax array."""
    like = like or value.aval
    aval = core.ShapedArray(like.shape, like.dtype, weak_type=like.weak_type)
    return _native_put(aval, make_single_device_sharding(device), [_to_numpy(value)], [device], False)


def _fill(result: Any, aval: Any, sharding: Any, value: Any, committed: bool) -> None:
    data = on_device(jax.devices()[0], value, aval)
    _native_init(result, core.update_aval_with_sharding(aval, sharding), data.sharding, [data], committed, True)
    vars(result)[_KEY] = _Virtual(data, sharding)


def _joined(aval: Any, sharding: Any, shards: Sequence[Any], devices: Sequence[Any]) -> Any:
    if sharding.is_fully_replicated:
        return shards[0]
    joined, indices = np.empty(aval.shape, aval.dtype), sharding.devices_indices_map(aval.shape)
    for shard, device in zip(shards, devices, strict=True):
        joined[indices[device]] = _to_numpy(shard)
    return joined


def _shards(value: Any) -> list[Any]:
    data, sharding = _to_numpy(value), value.sharding
    aval = core.ShapedArray(sharding.shard_shape(value.shape), value.dtype, weak_type=value.weak_type)
    indices = sharding.devices_indices_map(value.shape)
    return [placed(aval, make_single_device_sharding(device), np.array(data[at])) for device, at in indices.items()]


def _property(answer: Callable[[Any, _Virtual], Any]) -> Wrapper:
    return lambda real: property(
        lambda self: answer(self, found) if (found := _virtual(self)) else real.__get__(self),
        getattr(real, "__set__", None),
    )


def _init(self: Any, aval: Any, sharding: Any, arrays: Any, committed: bool, _skip_checks: bool = False) -> None:
    if is_virtual(sharding):
        devices = [next(iter(shard.sharding.device_set)) for shard in arrays]
        _fill(self, aval, sharding, _joined(aval, sharding, arrays, devices), committed)
    else:
        _native_init(self, aval, sharding, arrays, committed, _skip_checks)


def _put_shards(aval: Any, sharding: Any, shards: Any, devices: Any, committed: bool = True, **options: Any) -> Any:
    if is_virtual(sharding):
        return placed(aval, sharding, _joined(aval, sharding, shards, devices), committed=committed)
    return _native_put(aval, sharding, list(map(whole, shards)), devices, committed, **options)


def _device_put(real: Callable[..., Any], value: Any, aval: Any, target: Any, copy: Any) -> Any:
    if not is_virtual(target):
        return real(value if target is None else whole(value), aval, target, copy)
    sharding = target if isinstance(target, jax.sharding.Sharding) else make_single_device_sharding(target)
    return placed(aval, sharding, value)


def install() -> None:
    _ARRAY.__init__, xla_client.batched_device_put = _init, _put_shards
    wrap(dispatch, "_device_put_sharding_impl", lambda real: functools.partial(_device_put, real))
    wrap(_ARRAY, "_sharding", _property(lambda _, found: found.sharding))
    wrap(_ARRAY, "_value", _property(lambda _, found: found.whole._value))
    wrap(_ARRAY, "_arrays", _property(lambda self, _: _shards(self)))
    wrap(_ARRAY, "copy_to_host_async", lambda real: lambda self: real(whole(self)))
