"""Looks, now and then, at which of the script's variables keep arrays on the devices while a step runs."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from tpulint.ir.program import Frame
from tpulint.protocol.observations import Kept, Site
from tpulint.worker.compat.arrays import ARRAY_TYPE
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.observe.placeholders import bytes_on_a_device, is_on_one_device, mark_of, spans_devices
from tpulint.worker.observe.standins.graph import Symbol, user_frames
from tpulint.worker.runtime.frames import frame_at, is_user_file

_LOOKS_AT = frozenset((2, 4, 6, 8, 12, 16, *(round(16 * 1.5**n) for n in range(1, 24))))
"""Calls of one function, so that looking takes a small part of a long run."""
_MOST_VALUES, _DEEPEST = 50_000, 12
_LEAST_BYTES = 2**20
_FEWEST_STEPS = 4
_OBJECTS_OF = ("flax", "equinox", "optax")


class KeptArrays:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str, bool], Kept] = {}
        self._last: dict[tuple[str, str, Site], tuple[int, int]] = {}

    def step(self, dispatch: Dispatch, site: Site, number: int) -> None:
        """`number` tells which of the site's calls this is."""
        if number not in _LOOKS_AT:
            return
        is_sharded, seen = spans_devices(dispatch), set(map(id, dispatch.leaves))
        for frame, name, value in _variables():
            arrays = list(_arrays_in(value, seen, _DEEPEST))
            self._note_pile(Kept(name, frame, site, 0), [each for each in arrays if mark_of(each).site], number)
            if is_sharded:
                alone = (each for each in arrays if is_on_one_device(each))
                self._keep_largest(Kept(name, frame, site, sum(map(bytes_on_a_device, alone))))

    def _note_pile(self, kept: Kept, results: list[Any], number: int) -> None:
        size, steps = sum(map(bytes_on_a_device, results)), len({mark_of(each).step for each in results})
        key = kept.frame.function, kept.name
        calls_before, size_before = self._last.get((*key, kept.step), (0, 0))
        if size or size_before:
            self._last[*key, kept.step] = number, size
        if earlier := self._found.get((*key, True)):
            is_bounded = earlier.step == kept.step and size <= size_before
            self._found[*key, True] = earlier._replace(growth=0) if is_bounded else earlier
        if steps >= _FEWEST_STEPS and size > size_before:
            self._keep_largest(
                kept._replace(bytes=size, growth=(size - size_before) // (number - calls_before), steps=steps)
            )

    def _keep_largest(self, kept: Kept) -> None:
        key = kept.frame.function, kept.name, bool(kept.steps)
        if kept.bytes >= _LEAST_BYTES and kept.bytes > (self._found[key].bytes if key in self._found else 0):
            self._found[key] = kept

    def tally(self) -> tuple[Kept, ...]:
        return tuple(self._found.values())


def _variables() -> Iterator[tuple[Frame, str, Any]]:
    """Outermost first, so that a list is found under the name that it was made with."""
    for frame in reversed(list(user_frames())):
        place = frame_at(frame)
        yield from ((place, name, value) for name, value in list(frame.f_locals.items()) if not name.startswith("__"))


def _arrays_in(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    """It runs none of the script's code, and follows only containers and the objects of a model or of the script."""
    kind = type(value)
    if id(value) in seen or not depth or len(seen) > _MOST_VALUES or issubclass(kind, Symbol):
        return
    seen.add(id(value))
    if kind is ARRAY_TYPE:
        yield from [value] * (not value.is_deleted())
    for part in _parts(value, kind):
        yield from _arrays_in(part, seen, depth - 1)


def _parts(value: Any, kind: type) -> list[Any]:
    if issubclass(kind, dict):
        return list(dict.values(value))
    for container in (list, tuple, deque):
        if issubclass(kind, container):
            parts = list(container.__iter__(value))
            # A dataset is long, and all alike.
            return parts if len(parts) < _MOST_VALUES // 10 or _holds_arrays(parts[0]) else []
    module = sys.modules.get(kind.__module__)
    path = getattr(module, "__dict__", {}).get("__file__") or ""
    if kind.__module__.partition(".")[0] in _OBJECTS_OF or (path and is_user_file(path)):
        return gc.get_referents(value)
    return []


def _holds_arrays(value: Any) -> bool:
    return any(True for _ in _arrays_in(value, set(), _DEEPEST))
