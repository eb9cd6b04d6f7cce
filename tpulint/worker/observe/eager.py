"""Counts the ops that run outside jit, and decides which are cheap enough to compute."""

from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import jax

from tpulint.ir.program import Frame
from tpulint.protocol.observations import EagerOps
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.observe import keras_loop
from tpulint.worker.observe.callers import Callers
from tpulint.worker.observe.placeholders import LARGEST_REAL, bytes_on_a_device
from tpulint.worker.runtime.failures import SIZED_BY_DATA

_TINY = 4096
_MOST_MEDIUM_COMPILES = 48
_NOT_WORK = {"split", "fold_in", "key", "PRNGKey", "asarray", "array", "device_put", "block_until_ready"}


@dataclass
class _Line:
    total: int = 0
    steps: int = 0
    between_steps: int = 0
    programs: set[object] = field(default_factory=set)
    compiling_calls: set[int] = field(default_factory=set)
    sized_by_data: bool = False
    in_keras_loop: bool = False
    traffic_bytes: int = 0
    in_collator: bool = False


class EagerCounter:
    def __init__(self) -> None:
        self._lines: dict[Frame, _Line] = {}
        self._since_step: Counter[Frame] | None = None
        self._last_call: FrameType | None = None
        self._compiled: set[object] = set()

    def is_cheap(self, dispatch: Dispatch) -> bool:
        """Indices, keys and counters need their real values. Weights do not, and each shape takes a compile."""
        avals = [*dispatch.closed.in_avals, *dispatch.closed.out_avals]
        size = max((getattr(aval, "size", 0) for aval in avals), default=0)
        if size > LARGEST_REAL or dispatch.is_control_flow or dispatch.maps_over_large_slice:
            return False
        if size <= _TINY or not any(jax.numpy.issubdtype(aval.dtype, jax.numpy.floating) for aval in avals):
            return True
        if any(map(_is_key, dispatch.closed.in_avals)):
            # A draw of this size is a weight's, and takes the longest to compile.
            return False
        if len(self._compiled) < _MOST_MEDIUM_COMPILES:
            self._compiled.add(dispatch.closed)
        return dispatch.closed in self._compiled

    def record(self, dispatch: Dispatch, callers: Callers) -> int:
        """Counts the op. Returns how many of its line's calls have compiled, or 0 if this one does not."""
        functions = callers.functions
        if not callers.user or _is_bookkeeping(dispatch, callers) or keras_loop.is_bookkeeping(callers.library):
            return 0
        line = self._lines.setdefault(callers.user[0], _Line())
        line.in_keras_loop = line.in_keras_loop or keras_loop.runs_eagerly(callers.library)
        line.in_collator = line.in_collator or any("collat" in frame.function.lower() for frame in callers.user)
        if self._since_step is not None:
            line.traffic_bytes += _traffic_bytes(dispatch)
        if callers.jax_call is not self._last_call:
            self._last_call = callers.jax_call
            line.total += 1
            if self._since_step is not None:
                self._since_step[callers.user[0]] += 1
        if not callers.calls_jax_directly:
            return int(line.total == 1)
        line.sized_by_data |= any(name in SIZED_BY_DATA and "slice" not in name for name in functions)
        program = dispatch.source[0], *(aval.shape for aval in (*dispatch.closed.in_avals, *dispatch.closed.out_avals))
        if program in line.programs:
            return 0
        line.programs.add(program)
        line.compiling_calls.add(line.total)
        return len(line.compiling_calls)

    def step(self) -> None:
        for frame, count in (self._since_step or {}).items():
            self._lines[frame].steps += 1
            self._lines[frame].between_steps += count
        self._since_step = Counter()

    def tally(self) -> tuple[EagerOps, ...]:
        return tuple(
            EagerOps(
                frame,
                line.total,
                line.steps,
                line.between_steps,
                len(line.compiling_calls),
                line.sized_by_data,
                line.in_keras_loop,
                line.traffic_bytes,
                line.in_collator,
            )
            for frame, line in list(self._lines.items())
        )


def _traffic_bytes(dispatch: Dispatch) -> int:
    """At the least: a slice reads no more than it writes, and a result is split like its operands."""
    written = sum(aval.size * aval.dtype.itemsize for aval in dispatch.closed.out_avals)
    read = [min(written, bytes_on_a_device(leaf)) for leaf in dispatch.leaves]
    return sum(read) + max(read, default=0)


def _is_bookkeeping(dispatch: Dispatch, callers: Callers) -> bool:
    """Splitting a key and sending a batch to the device are part of every sound loop."""
    results = dispatch.closed.out_avals
    return bool(_NOT_WORK.intersection(callers.functions[:1])) or all(map(_is_key, results))


def _is_key(aval: Any) -> bool:
    return jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key) or (aval.dtype == "uint32" and aval.shape[-1:] == (2,))
