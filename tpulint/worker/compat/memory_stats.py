"""A TPU's `Device.memory_stats()`."""

import math
from typing import Any

import jax

from tpulint.worker.compat.virtual.arrays import whole


class MemoryStats:
    """Every device is taken to hold one shard of each live array. A call's temporaries are not counted."""

    def __init__(self, limit: int) -> None:
        self._limit, self._peak = limit, 0
        self._sizes: list[int] = []
        self._last_asked = math.inf

    def of(self, device: Any) -> dict[str, int]:
        # A loop over thousands of devices counts the arrays once.
        if device.id <= self._last_asked:
            self._sizes = _shard_sizes()
        self._last_asked, used = device.id, sum(self._sizes)
        self._peak = max(self._peak, used)
        return {
            "num_allocs": len(self._sizes),
            "bytes_in_use": used,
            "peak_bytes_in_use": self._peak,
            "largest_alloc_size": max(self._sizes, default=0),
            "bytes_limit": self._limit,
            "bytes_reserved": 0,
            "peak_bytes_reserved": 0,
            "bytes_reservable_limit": self._limit,
            "largest_free_block_bytes": max(0, self._limit - used),
        }


def _shard_sizes() -> list[int]:
    live = jax.live_arrays()
    # An array on virtual devices keeps its data in another.
    hidden = {id(data) for array in live if (data := whole(array)) is not array}
    return [math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in live if id(x) not in hidden]
