from collections.abc import Iterator

from tpulint.cost.emulation import emulations
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding
from tpulint.graph import Op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtype_cost import NOTE_FROM, figures, judged, other_lines, settings_near, time_saved
from tpulint.units import plural

_WIDE_ADVICE = (
    "turn `jax_enable_x64` off, or cast the large arrays to {}; "
    "where that is too coarse, `precision='highest'` on its matmuls is still about 10 times faster than 64 bits"
)
_COMPLEX_ADVICE = (
    "keep real data in a real dtype; where one operand of a matmul is real, "
    "multiply it by the other's real and imaginary parts apart"
)


def check(subject: Subject) -> Iterator[Finding]:
    if not (estimate := subject.estimate):
        return
    for found in emulations(estimate, subject.silenced(RULE.code)):
        share, (worst, *others) = found.saving.time_share, found.lines
        if share < subject.thresholds.dtype_share * NOTE_FROM:
            continue
        related = other_lines(subject, others, _in_words)
        native = "c64" if found.dtype == "c128" else "f32"
        if found.dtype == "c64":
            message, advice = "a TPU has no complex arithmetic, so each c64 op is several real ones", _COMPLEX_ADVICE
        else:
            message = f"a TPU has no 64-bit arithmetic, so {found.dtype} is emulated with many 32-bit ops"
            advice = _WIDE_ADVICE.format(native)
            settings = settings_near(subject, "enable_x64", found.lines)[:1]
            related = (*(subject.related(s.frame, "64-bit dtypes are turned on here") for s in settings), *related)
        yield RULE.finding(
            subject,
            frame_of(worst),
            *judged(subject, estimate, share, message, "but an FFT needs it" if found.beside_fft else ""),
            advice,
            occurrences=found.occurrences,
            label=_in_words(worst),
            detail=f"{plural(found.occurrences, 'op')}; {native} would save {time_saved(found.saving, estimate)}",
            cost={"dtype": found.dtype, "reason": found.dtype, **figures(found.saving)},
            seconds=found.saving.seconds,
            related=related,
        )


def _in_words(op: Op) -> str:
    return f"{op.primitive} of {max(op.inputs or op.outputs, key=lambda tensor: tensor.data_bytes)}"


RULE = Rule("TPU402", "emulated-dtype", "f64 or complex arithmetic, which a TPU emulates", check)
