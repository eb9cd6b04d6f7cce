"""Adds up the large arrays that set-up leaves on the default device, such as weights before they are split."""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from tpulint.ir.program import Frame
from tpulint.protocol.observations import Held
from tpulint.worker.compat.dispatch import Dispatch, committed_sharding
from tpulint.worker.observe.callers import Callers
from tpulint.worker.observe.placeholders import LARGEST_REAL


class Residents:
    def __init__(self, hbm_bytes: float) -> None:
        self._hbm_bytes = hbm_bytes
        self.most: Held | None = None
        self._by_line: Counter[Frame] = Counter()

    def note_made_by_jit(self, dispatch: Dispatch, results: Sequence[Any], callers: Callers) -> None:
        """A call that overflows by itself, with its arguments, has its own finding."""
        sizes = [aval.size * aval.dtype.itemsize for aval in (*dispatch.closed.in_avals, *dispatch.closed.out_avals)]
        if not any(dispatch.donated) and sum(sizes) <= self._hbm_bytes:
            self.note(results, callers)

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
