"""Adds up the large arrays that each line fetches to the host, or hands from one device to many."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import jax

from tpulint.ir.program import Frame
from tpulint.protocol.observations import Transfer
from tpulint.worker.compat.arrays import watch_device_put
from tpulint.worker.observe.callers import find_callers
from tpulint.worker.observe.placeholders import bytes_on_a_device, is_on_one_device
from tpulint.worker.tracing.flatten import short_dtype

_LEAST_BYTES = 2**16
_How = Literal["fetch", "through one device"]


@dataclass
class _Line:
    bytes: int = 0
    steps: int = 0
    last_step: int = -1
    largest: tuple[int, str] = 0, ""


class Transfers:
    def __init__(self) -> None:
        self.step = 0
        self._lines: dict[tuple[Frame, _How], _Line] = {}

    def watch(self) -> None:
        def note(value: Any, device: Any) -> None:
            if any(getattr(each, "num_devices", 1) > 1 for each in jax.tree.leaves(device)):
                self.spread(jax.tree.leaves(value))

        watch_device_put(note)

    def spread(self, arrays: Iterable[Any]) -> None:
        """They are given to something that spans several devices."""
        large = [array for array in arrays if bytes_on_a_device(array) >= _LEAST_BYTES and is_on_one_device(array)]
        if large and (user := find_callers().user):
            self._add(user[0], "through one device", large)

    def fetch(self, frame: Frame, arrays: Iterable[Any]) -> None:
        self._add(frame, "fetch", [array for array in arrays if bytes_on_a_device(array) >= _LEAST_BYTES])

    def _add(self, frame: Frame, how: _How, arrays: list[Any]) -> None:
        for array in arrays:
            line, size = self._lines.setdefault((frame, how), _Line()), bytes_on_a_device(array)
            line.bytes += size
            line.steps += line.last_step != self.step
            line.last_step = self.step
            line.largest = max(line.largest, (size, f"{short_dtype(array.dtype)}[{','.join(map(str, array.shape))}]"))

    def tally(self) -> tuple[Transfer, ...]:
        lines = list(self._lines.items())
        return tuple(Transfer(frame, how, line.bytes, line.steps, line.largest[1]) for (frame, how), line in lines)
