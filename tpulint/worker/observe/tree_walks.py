"""Counts the Python calls that Flax and Equinox make on each step. A count, unlike a time, is the same on every run."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

from tpulint.ir.program import Frame
from tpulint.protocol.observations import TreeWalk
from tpulint.worker.compat.stacks import PYTHON_PATH, jit_in
from tpulint.worker.runtime.frames import frames_from

_FRAMEWORKS = ("flax.nnx", "equinox")
_FIRST_COUNTED_CALL, _COUNTED_STEPS = 3, 2
_MOST_EVENTS = 4_000_000
"""Over the whole run, since the script is several times slower while it is being counted."""


class CallCounter:
    """A profile function. It leaves out jit's own Python path, which a real run takes only when it compiles."""

    def __init__(self, folders: tuple[str, ...], budget: int) -> None:
        self.calls = Counter[tuple[Frame, str]]()
        self.budget, self._folders = budget, folders
        self._outermost: FrameType | None = None
        self._in_jit: FrameType | None = None
        self._line: tuple[Frame, str] | None = None

    def __call__(self, frame: FrameType, event: str, _: Any) -> None:
        self.budget -= 1
        if self.budget < 0:
            sys.setprofile(None)
        elif event == "return":
            self._in_jit = None if frame is self._in_jit else self._in_jit
            self._outermost = None if frame is self._outermost else self._outermost
        elif event == "call" and not self._in_jit:
            self._count(frame)

    def _count(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == PYTHON_PATH:
            self._in_jit = frame
        elif not self._outermost and code.co_filename.startswith(self._folders):
            self._outermost, user = frame, frames_from(frame)
            self._line = (user[0], jit_in(code)) if user else None
        if self._outermost and self._line:
            self.calls[self._line] += 1


class TreeWalks:
    """It watches two turns of the loop around a call, and keeps what they both did."""

    def __init__(self) -> None:
        self.found: dict[Frame, TreeWalk] = {}
        self._budget = _MOST_EVENTS
        self._counter: CallCounter | None = None
        self._watched: object = None
        self._turns: list[Counter[tuple[Frame, str]]] = []

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Around tpulint's own work."""
        if self._counter and sys.getprofile() is self._counter:
            sys.setprofile(None)
        try:
            yield
        finally:
            if self._counter and self._counter.budget > 0 and not sys.getprofile():
                sys.setprofile(self._counter)

    def step(self, call: object, number: int) -> None:
        """`number` tells which of its calls this is."""
        if self._counter and call == self._watched:
            self._turns.append(self._counter.calls)
            self._counter.calls = Counter()
            if len(self._turns) == _COUNTED_STEPS:
                self._finish(self._counter)
        elif number == _FIRST_COUNTED_CALL and not (self._counter and self._turns) and not sys.getprofile():
            modules = (sys.modules[name] for name in _FRAMEWORKS if name in sys.modules)
            if folders := tuple(os.path.dirname(module.__file__ or "") + os.sep for module in modules):
                self._counter = self._counter or CallCounter(folders, self._budget)
                self._watched, self._counter.calls = call, Counter()

    def _finish(self, counter: CallCounter) -> None:
        first, second = self._turns
        lines: dict[Frame, list[tuple[int, str]]] = {}
        for (frame, function), calls in (first & second).items():
            lines.setdefault(frame, []).append((calls, function))
        for frame, parts in lines.items():
            self.found[frame] = TreeWalk(frame, sum(calls for calls, _ in parts), max(parts)[1])
        self._budget, self._counter, self._turns = counter.budget, None, []
