"""Notices when the script brings a result to the host."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tpulint.ir.program import Frame
from tpulint.protocol.observations import WAIT, Reads, Site
from tpulint.worker.compat.arrays import intercept_reads
from tpulint.worker.compat.patches import Wrapper, wrap
from tpulint.worker.observe import keras_loop
from tpulint.worker.observe.callers import Callers, find_callers
from tpulint.worker.observe.placeholders import UNMARKED, mark_of
from tpulint.worker.observe.transfers import Transfers

_METHODS = {
    "__array__": "a conversion to NumPy",
    "__bool__": "a branch",
    "__complex__": "complex()",
    "__float__": "float()",
    "__format__": "formatting",
    "__index__": "an index",
    "__int__": "int()",
    "__repr__": "printing",
    "__str__": "printing",
    "item": ".item()",
    "tolist": ".tolist()",
    WAIT: WAIT,
}
_MOST_CALLS_IN_STEP = 4


@dataclass
class _Line:
    how: str
    total: int = 0
    stalls: int = 0
    last_step: int | None = None


class HostReads:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self.faked: dict[Frame, None] = {}
        self._lines: dict[tuple[Frame, Site], _Line] = {}
        self._newest: dict[Site, int] = {}
        self._previous: dict[Site, int] = {}
        self._inside = threading.local()

    def step(self, site: Site, number: int) -> None:
        self._previous[site], self._newest[site] = self._newest.get(site, 0), number

    def watch(self) -> None:
        def watching(how: str, arrays: Callable[[Any], Any]) -> Wrapper:
            return lambda function: self._watched(function, how, arrays)

        methods = {name: watching(how, _itself) for name, how in _METHODS.items()}
        intercept_reads(methods, watching("jax.device_get", jax.tree.leaves), watching(WAIT, jax.tree.leaves))
        # On a CPU, NumPy reads jax's buffer without calling any method.
        for name in ("array", "asarray", "asanyarray"):
            wrap(np, name, watching(f"np.{name}", _items))

    def _watched(self, function: Callable[..., Any], how: str, arrays: Callable[[Any], Any]) -> Callable[..., Any]:
        # The native methods have no qualified name.
        @functools.wraps(function, ("__name__", "__doc__", "__module__"))
        def watched(*args: Any, **kwargs: Any) -> Any:
            marked = [array for array in arrays(args[0]) if mark_of(array) is not UNMARKED] if args else []
            if not marked or getattr(self._inside, "read", False):
                return function(*args, **kwargs)
            self._record(marked, how, find_callers())
            self._inside.read = True
            try:
                return function(*args, **kwargs)
            finally:
                self._inside.read = False

        return watched

    def _record(self, arrays: list[Any], how: str, callers: Callers) -> None:
        marks = list(map(mark_of, arrays))
        # A framework's jit may wait on its own account, and then only on a CPU.
        if not callers.user or callers.wrapper:
            return
        how, asked_at = keras_loop.read_by(callers.library) or (how, None)
        if not how:
            return
        frame, mark = asked_at or callers.user[0], max(marks, key=lambda mark: mark.step)
        if how != WAIT and any(mark.faked for mark in marks):
            self.faked[frame] = None
        # A thread that waits holds up no step.
        if mark.site is None or threading.current_thread() is not threading.main_thread():
            return
        if how != WAIT:
            self._transfers.fetch(frame, (array for array in arrays if mark_of(array).site))
        line = self._lines.setdefault((frame, mark.site), _Line(how))
        line.total += 1
        if mark.step == self._newest[mark.site] and mark.step != line.last_step:
            in_a_row = line.last_step == self._previous[mark.site]
            line.stalls += in_a_row and mark.step - (line.last_step or 0) <= _MOST_CALLS_IN_STEP
            line.last_step = mark.step

    def tally(self, is_loop: Callable[[Site], bool]) -> tuple[Reads, ...]:
        return tuple(
            Reads(frame, line.how, line.total, line.stalls, site, is_loop(site))
            for (frame, site), line in list(self._lines.items())
        )


def _itself(value: Any) -> tuple[Any]:
    return (value,)


def _items(value: Any) -> Any:
    return value[-8:] if type(value) in (list, tuple) else (value,)
