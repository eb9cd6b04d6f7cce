"""Zeros of any size that take no memory, placed where the real results would be."""

import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.layout import Format
from jax.sharding import NamedSharding, PartitionSpec

from tpulint.protocol.observations import Placement, Site
from tpulint.worker.compat.arrays import (
    assemble,
    attributes_of,
    intercept_device_put,
    intercept_gathers,
    intercept_sharded_fills,
)
from tpulint.worker.compat.dispatch import Dispatch, committed_sharding
from tpulint.worker.compat.names import make_single_device_sharding
from tpulint.worker.observe.propagated import propagated_shardings
from tpulint.worker.tracing.results import result_shardings

LARGEST_REAL = 1 << 20
"""An op outside jit is not computed if one of its arrays has more elements."""
_pages = mmap.mmap(-1, mmap.PAGESIZE)


class Mark(NamedTuple):
    """Where an array came from."""

    faked: bool = False
    site: Site | None = None
    step: int = 0
    """Which jitted call made it, counting those of all sites."""
    spec_is_guess: bool = False
    """The compiler would have chosen its sharding."""
    spec_is_propagated: bool = False
    """That guess comes from propagation, and not only from the array's shape."""

    @property
    def is_unsettled(self) -> bool:
        return self.spec_is_guess and not self.spec_is_propagated


UNMARKED = Mark()


def mark_of(value: Any) -> Mark:
    mark: Mark = attributes_of(value).get("_tpulint_mark", UNMARKED)
    return mark


def set_mark(value: Any, mark: Mark) -> None:
    attributes_of(value)["_tpulint_mark"] = mark


def unbacked_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """The system backs read-only anonymous pages with one page of zeros, and jax's CPU arrays do not copy them."""
    global _pages
    size = math.prod(shape) * dtype.itemsize
    if size > len(_pages):
        options = {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ} if hasattr(mmap, "PROT_READ") else {}
        _pages = mmap.mmap(-1, 2 * size, **options)
    return np.frombuffer(_pages, np.uint8, size).view(dtype).reshape(shape)


def zeros(aval: Any, sharding: Any, mark: Mark) -> Any:
    """A placeholder of this type. With no sharding, it is uncommitted."""
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    where = sharding or make_single_device_sharding(jax.local_devices()[0])
    array = assemble(aval, where, unbacked_zeros, committed=sharding is not None)
    set_mark(array, mark)
    return array


def bytes_on_a_device(array: Any) -> int:
    """0 for what is not on one, such as a NumPy array."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return 0
    return int(math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize)


def is_on_one_device(array: Any) -> bool:
    return bool(bytes_on_a_device(array)) and array.sharding.num_devices == 1


def spans_devices(dispatch: Dispatch) -> bool:
    shardings = (*dispatch.shardings("in"), *dispatch.shardings("out"), *map(committed_sharding, dispatch.leaves))
    return any(each and each.num_devices > 1 for each in shardings) or bool(dispatch.mesh and dispatch.mesh.size > 1)


def placement_of(value: Any, required: Any = None) -> Placement:
    """`required` is the sharding that jit was told to give this argument."""
    sharding = required or committed_sharding(value)
    if sharding is None:
        return Placement()
    if sharding.num_devices == 1 and not isinstance(sharding, NamedSharding):
        return Placement(f"device {next(iter(sharding.device_set)).id}")
    devices = "a mesh of 1 device" if sharding.num_devices == 1 else f"{sharding.num_devices} devices"
    if not required and mark_of(value).spec_is_guess:
        return Placement(devices, None)
    axes = list(getattr(sharding, "spec", ()))
    while axes and axes[-1] is None:
        axes.pop()
    return Placement(devices, f"P({', '.join(map(repr, axes))})" if axes and sharding.num_devices > 1 else "replicated")


def results_of(dispatch: Dispatch, mark: Mark) -> list[Any]:
    shardings = result_shardings(dispatch)
    mesh = next((sharding.mesh for sharding, is_guess in shardings if is_guess), None)
    is_settled = not any(mark_of(leaf).is_unsettled for leaf in dispatch.leaves)
    propagated = propagated_shardings(dispatch, mesh) if mesh and is_settled else None
    guessed = mark._replace(spec_is_guess=True, spec_is_propagated=bool(propagated))
    return [
        zeros(aval, propagated[place] if propagated else sharding, guessed) if is_guess else zeros(aval, sharding, mark)
        for place, (aval, (sharding, is_guess)) in enumerate(zip(dispatch.closed.out_avals, shardings))
    ]


def _zeros_like(value: Any, sharding: Any, mark: Mark) -> Any:
    like = jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding, weak_type=jax.typeof(value).weak_type)
    return zeros(jax.typeof(like), sharding, mark)


def keep_sharded_fills_unbacked() -> None:
    intercept_sharded_fills(
        lambda like, sharding: _zeros_like(like, sharding, Mark(faked=True)) if like.size > LARGEST_REAL else None
    )


def keep_device_put_unbacked() -> None:
    """`jax.device_put` would copy a placeholder into real memory, and lose its mark."""

    def move(device_put: Callable[[Any, Any], Any], value: Any, target: Any) -> Any:
        mark = mark_of(value)
        if mark.faked and isinstance(target, Format):
            target = target.sharding
        if mark.faked and isinstance(target, PartitionSpec) and not (mesh := jax.sharding.get_mesh()).empty:
            target = NamedSharding(mesh, target)
        if mark.faked and isinstance(target, jax.Device | jax.sharding.Sharding):
            sharding = make_single_device_sharding(target) if isinstance(target, jax.Device) else target
            return _zeros_like(value, sharding, mark._replace(spec_is_guess=False))
        moved = device_put(value, target)
        if mark is not UNMARKED:
            set_mark(moved, mark._replace(spec_is_guess=False))
        return moved

    intercept_device_put(lambda leaf: mark_of(leaf) is not UNMARKED, move)
    # So would joining its shards on the host, as `device_get` and `process_allgather` do.
    intercept_gathers(
        lambda x: unbacked_zeros(x.shape, x.dtype) if mark_of(x).faked and x.size > LARGEST_REAL else None
    )
