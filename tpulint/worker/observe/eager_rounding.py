"""Follows 16-bit rounding through the ops outside jit, which build tables of angles and add up metrics."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from tpulint.cost.numerics.floats import NARROW, exact_up_to, spacing
from tpulint.ir.program import Frame
from tpulint.protocol.observations import EagerRounding
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.observe.placeholders import mark_of
from tpulint.worker.tracing.contents import array_contents
from tpulint.worker.tracing.flatten import short_dtype

_FEWEST_TERMS = 8


class _Rounded(NamedTuple):
    frame: Frame
    dtype: str
    positions: float = 0
    """The largest, if it merged whole numbers."""
    terms: int = 1


class EagerRoundings:
    def __init__(self) -> None:
        self.found: dict[tuple[str, Frame], EagerRounding] = {}
        self._rounded: dict[int, _Rounded] = {}

    def note(self, dispatch: Dispatch, results: Sequence[Any], frame: Frame) -> None:
        if len(results) != 1 or not isinstance(result := results[0], jax.Array):
            return
        name, dtype = dispatch.source[0], short_dtype(result.dtype)
        known = [self._rounded[id(leaf)] for leaf in dispatch.leaves if id(leaf) in self._rounded]
        rounded = max(known, key=lambda each: (each.positions, each.terms), default=None)
        if name in ("sin", "cos"):
            return self._note_angle(dispatch.leaves[0], rounded, frame)
        if dtype in NARROW and result.size == 1 and name == "add" and any(mark_of(x).site for x in dispatch.leaves):
            rounded = _Rounded(frame, dtype, terms=1 + (rounded.terms if rounded else 1))
            if rounded.terms >= _FEWEST_TERMS:
                self.found["sum", frame] = EagerRounding("sum", frame, frame, dtype, rounded.terms)
        elif dtype in NARROW and not rounded:
            rounded = _first_rounding(result, dtype, frame)
        if rounded and jax.numpy.issubdtype(result.dtype, jax.numpy.floating):
            self._rounded[id(result)] = rounded
            weakref.finalize(result, self._rounded.pop, id(result), None)

    def _note_angle(self, angle: Any, rounded: _Rounded | None, frame: Frame) -> None:
        if rounded and rounded.positions:
            found = EagerRounding("positions", rounded.frame, frame, rounded.dtype, rounded.positions)
        elif rounded and (contents := array_contents(angle)):
            found = EagerRounding("angle", rounded.frame, frame, rounded.dtype, max(-contents.low, contents.high))
        else:
            return
        self.found.setdefault((found.how, found.frame), found)


def _first_rounding(result: Any, dtype: str, frame: Frame) -> _Rounded | None:
    """None for whole numbers that it holds exactly, and for values that are not known."""
    if not (contents := array_contents(result)):
        return None
    size = max(-contents.low, contents.high)
    if contents.step and (size <= exact_up_to(dtype) or spacing(dtype, size) <= contents.step):
        return None
    return _Rounded(frame, dtype, size if contents.step else 0)
