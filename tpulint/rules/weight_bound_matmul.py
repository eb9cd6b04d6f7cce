from collections.abc import Iterator

from tpulint.cost.chips import Chip
from tpulint.cost.quantization import weight_bound
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtype_cost import figures, operands, other_lines, time_saved
from tpulint.units import memory, percent, plural


def check(subject: Subject) -> Iterator[Finding]:
    estimate, limits = subject.estimate, subject.thresholds
    # A guessed batch would decide the answer.
    if not estimate or subject.trace.guessed or estimate.seconds < limits.dtype_microseconds * 1e-6:
        return
    found = weight_bound(estimate, subject.silenced(RULE.code), limits.weight_share)
    if not found or found.saving.time_share < limits.weight_share:
        return
    narrow = _narrow_dtypes(subject.chip)
    names, saved = " or ".join(narrow), time_saved(found.saving, estimate)
    worst, *others = found.lines
    first_step = "; bf16 weights would get two thirds of that" if found.dtype == "f32" else ""
    yield RULE.finding(
        subject,
        frame_of(worst),
        "note",
        f"the MXU waits for {found.dtype} weights in {plural(found.occurrences, 'matmul')}; "
        f"{names} weights would save up to {percent(found.saving.time_share)} of the time on {subject.chip.name}",
        f"store them as {names} with a scale for each output channel, as in "
        f"`(x @ w.astype(x.dtype)) * scale`, and check the accuracy{first_step}; or raise the batch",
        occurrences=found.occurrences,
        label=operands(worst),
        detail=f"each call reads {memory(found.weight_bytes)} of weights; 8 bits save {saved}",
        cost={"weight_bytes": found.weight_bytes, "dtypes": narrow, **figures(found.saving)},
        seconds=found.saving.seconds,
        related=other_lines(subject, others, operands),
    )


def _narrow_dtypes(chip: Chip) -> list[str]:
    """Those that its MXU multiplies. Any chip can widen int8 as it reads it."""
    return [name for name, rate in (("int8", chip.int8_flops), ("fp8", chip.fp8_flops)) if rate] or ["int8"]


RULE = Rule("TPU406", "weight-bound-matmul", "int8 or fp8 weights would lift a matmul that waits for them", check)
