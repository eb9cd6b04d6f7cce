from collections.abc import Callable, Iterator
from typing import NamedTuple

from tpulint.base.units import plural
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.mxu import mxu_seconds
from tpulint.cost.timing.vector import vector_slots
from tpulint.cost.what_if import Repricing, costliest_lines, reprice
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.primitives import has_trait, kind_of
from tpulint.ir.program import Op
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtypes.dtype_cost import THRESHOLDS, described, figures, measures, settings_near

_WIDE_ADVICE = (
    "turn `jax_enable_x64` off, or cast the large arrays to {}; "
    "where that is too coarse, `precision='highest'` on its matmuls is still about 10 times faster than 64 bits"
)
_COMPLEX_ADVICE = (
    "keep real data in a real dtype; where one operand of a matmul is real, "
    "multiply it by the other's real and imaginary parts apart"
)


_NATIVE = ({"f64": "f32", "c128": "c64"}, {"c64": "f32"})
"""For each of the two causes, 64 bits and complex numbers, the dtypes that would take its place."""


class Emulation(NamedTuple):
    dtype: str
    lines: list[Op]
    occurrences: int
    saving: Repricing
    """Against as many elements in the native dtype."""
    beside_fft: bool
    """It is all elementwise work on a spectrum, which no real dtype can hold."""


def emulations(timeline: Timeline, skip: Callable[[Op], bool]) -> Iterator[Emulation]:
    for native in _NATIVE:
        uses = [
            (op, times)
            for op, times in timeline.ops()
            if _dtype_among(op, native) and not op.bodies and not op.params.get("on_host") and not skip(op)
        ]
        if not (arithmetic := [(op, times) for op, times in uses if _computes(op)]):
            continue
        lines = costliest_lines((op, _seconds(op, timeline) * times) for op, times in arithmetic)
        dtypes = {t.id: native[t.dtype] for op, _ in uses for t in op.inputs + op.outputs if t.dtype in native}
        has_fft = any(op.primitive == "fft" for op in every_op(timeline.program.body))
        beside_fft = "c64" in native and has_fft and not any(kind_of(op) == "matmul" for op, _ in uses)
        count = sum(times for _, times in arithmetic)
        yield Emulation(_dtype_among(lines[0], native), lines, count, reprice(timeline, dtypes), beside_fft)


def _computes(op: Op) -> bool:
    return kind_of(op) in ("matmul", "elementwise", "reduction", "scatter", "sort") and not has_trait(op, "repacks")


def _dtype_among(op: Op, dtypes: dict[str, str]) -> str:
    return next((tensor.dtype for tensor in op.outputs + op.inputs if tensor.dtype in dtypes), "")


def _seconds(op: Op, timeline: Timeline) -> float:
    on_mxu = mxu_seconds(op, timeline.chip) if kind_of(op) == "matmul" else 0.0
    return on_mxu + vector_slots(op) / timeline.chip.vector_rate


def check(subject: Subject) -> Iterator[Problem]:
    for found in emulations(subject.timeline, subject.silenced(RULE.code)):
        worst, *others = found.lines
        related = described(others, _in_words)
        native = "c64" if found.dtype == "c128" else "f32"
        if found.dtype == "c64":
            message, advice = "a TPU has no complex arithmetic, so each c64 op is several real ones", _COMPLEX_ADVICE
        else:
            message = f"a TPU has no 64-bit arithmetic, so {found.dtype} is emulated with many 32-bit ops"
            advice = _WIDE_ADVICE.format(native)
            settings = settings_near(subject, "enable_x64", found.lines)[:1]
            related[:0] = [(setting.frame, "64-bit dtypes are turned on here") for setting in settings]
        yield Problem(
            frame_of(worst),
            message,
            advice,
            Saves(found.saving.seconds),
            occurrences=found.occurrences,
            label=_in_words(worst),
            detail=f"{plural(found.occurrences, 'op')}, priced again in {native}",
            cost={"dtype": found.dtype, "reason": found.dtype, **figures(found.saving)},
            related=related,
            kernels=found.saving.relieved(),
            caveat="an FFT needs it" * found.beside_fft,
            measures=measures(found.saving.time_share, subject.timeline),
        )


def _in_words(op: Op) -> str:
    return f"{op.primitive} of {max(op.inputs or op.outputs, key=lambda tensor: tensor.data_bytes)}"


RULE = Rule("TPU402", "emulated-dtype", "f64 or complex arithmetic, which a TPU emulates", check, thresholds=THRESHOLDS)
