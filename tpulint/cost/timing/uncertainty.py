"""The range that the validation against times measured on TPUs supports for an estimate.

`benchmarks/measured.py` prints how many cases each range holds.
"""

from collections.abc import Iterator
from typing import Protocol

from tpulint.cost.timing.kernels import Kernel

LARGE_STEPS = (0.88, 1.10)
"""Measured over estimated time. All the published training steps lie inside."""
OTHER_PROGRAMS = (0.8, 1.3)
"""Four in five of the published ops, collectives and decoding steps lie inside."""
_UNCHECKED = 3
"""The factor allowed either way for FFTs and linear algebra, of which no time was at hand."""
_LEAST_STEP_SECONDS = 0.1
_LEAST_MXU_SHARE = 0.6


class Estimate(Protocol):
    """A `Timeline`, which is built on this folder."""

    @property
    def seconds(self) -> float: ...
    @property
    def unpriced_seconds(self) -> float: ...
    @property
    def bound_shares(self) -> dict[str, float]: ...
    def kernels(self) -> Iterator[tuple[Kernel, int]]: ...


def _is_large_step(timeline: Estimate) -> bool:
    """Whether it is like the training steps that were measured: long, and mostly in large matmuls."""
    return timeline.seconds >= _LEAST_STEP_SECONDS and timeline.bound_shares["mxu"] >= _LEAST_MXU_SHARE


def likely_range(timeline: Estimate) -> tuple[float, float]:
    """In seconds on the device. Ops that are not priced raise the upper end by their allowance."""
    low, high = LARGE_STEPS if _is_large_step(timeline) else OTHER_PROGRAMS
    unchecked = sum(kernel.seconds * times for kernel, times in timeline.kernels() if kernel.kind == "solver")
    checked = timeline.seconds - unchecked
    return checked * low + unchecked / _UNCHECKED, checked * high + unchecked * _UNCHECKED + timeline.unpriced_seconds
