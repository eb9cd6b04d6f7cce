"""Measures the work in dtypes that a TPU has no hardware for."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.kinds import every_op, kind_of
from tpulint.cost.mxu import mxu_seconds
from tpulint.cost.vector import vector_slots
from tpulint.cost.what_if import Saving, costliest_lines, saving
from tpulint.graph import Op

_NATIVE = ({"f64": "f32", "c128": "c64"}, {"c64": "f32"})
"""For each of the two causes, 64 bits and complex numbers, the dtypes that would take its place."""

_REPACKS = ("complex", "convert_element_type", "imag", "real")


class Emulation(NamedTuple):
    dtype: str
    lines: list[Op]
    occurrences: int
    saving: Saving
    """Against as many elements in the native dtype."""
    beside_fft: bool
    """It is all elementwise work on a spectrum, which no real dtype can hold."""


def emulations(estimate: Estimate, skip: Callable[[Op], bool]) -> Iterator[Emulation]:
    for native in _NATIVE:
        uses = [
            (op, times)
            for op, times in estimate.ops()
            if _dtype_among(op, native) and not op.bodies and not op.params.get("on_host") and not skip(op)
        ]
        if not (arithmetic := [(op, times) for op, times in uses if _computes(op)]):
            continue
        lines = costliest_lines((op, _seconds(op, estimate) * times) for op, times in arithmetic)
        dtypes = {t.id: native[t.dtype] for op, _ in uses for t in op.inputs + op.outputs if t.dtype in native}
        has_fft = any(op.primitive == "fft" for op in every_op(estimate.program.body))
        beside_fft = "c64" in native and has_fft and not any(kind_of(op) == "matmul" for op, _ in uses)
        count = sum(times for _, times in arithmetic)
        yield Emulation(_dtype_among(lines[0], native), lines, count, saving(estimate, dtypes), beside_fft)


def _computes(op: Op) -> bool:
    return kind_of(op) in ("matmul", "elementwise", "reduction", "scatter", "sort") and op.primitive not in _REPACKS


def _dtype_among(op: Op, dtypes: dict[str, str]) -> str:
    return next((tensor.dtype for tensor in op.outputs + op.inputs if tensor.dtype in dtypes), "")


def _seconds(op: Op, estimate: Estimate) -> float:
    on_mxu = mxu_seconds(op, estimate.chip) if kind_of(op) == "matmul" else 0.0
    return on_mxu + vector_slots(op) / estimate.chip.vector_rate
