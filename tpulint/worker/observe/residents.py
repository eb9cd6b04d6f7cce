"""Adds up the large arrays that ops outside jit leave on the default device, such as weights before they are split."""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from tpulint.ir.program import Frame
from tpulint.protocol.observations import Held
from tpulint.worker.compat.dispatch import committed_sharding
from tpulint.worker.observe.callers import Callers
from tpulint.worker.observe.placeholders import LARGEST_REAL


class Residents:
    def __init__(self) -> None:
        self.most: Held | None = None
        self._by_line: Counter[Frame] = Counter()

    def note(self, results: Sequence[Any], callers: Callers) -> None:
        large = [each for each in results if each.size > LARGEST_REAL and committed_sharding(each) is None]
        # A script that chooses a device has usually chosen the host.
        if not large or not callers.user or jax.config.values["jax_default_device"] is not None:
            return
        for array in large:
            size = array.size * array.dtype.itemsize
            self._by_line[callers.user[0]] += size
            weakref.finalize(array, self._by_line.subtract, {callers.user[0]: size})
        if not self.most or self._by_line.total() > self.most.bytes:
            self.most = Held(self._by_line.most_common(1)[0][0], self._by_line.total())
