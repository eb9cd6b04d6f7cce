from collections.abc import Iterator

from tpulint.cost.numerics.floats import exact_up_to
from tpulint.cost.numerics.rounding import Rounding
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Run, Subject
from tpulint.rules.numerics.harms import ON_MXU, rounded_array, where_it_shows, worst_by_line
from tpulint.rules.numerics.outside_jit import eager_problem, eager_roundings
from tpulint.rules.numerics.recurrences import recurrences

REMEDY = "keep them in int32 or float32, and cast only what is computed from them, such as the sines or the mask"


def check(subject: Subject) -> Iterator[Problem]:
    merged = (harm for harm in subject.rounding.harms if harm.rounding.merges)
    for op, harm in worst_by_line(subject, RULE.code, merged):
        rounding = harm.rounding
        yield Problem(
            frame_of(op),
            _message(rounding),
            ON_MXU if rounding.by == "mxu" else REMEDY,
            WrongResult(),
            label=rounded_array(subject, rounding),
            detail=f"at the far end, {rounding.spacing / rounding.range.step:,.0f} neighbours share one value",
            cost={"dtype": rounding.dtype, "largest": rounding.range.size, "use": harm.use},
            related=where_it_shows(subject, harm),
        )
    counters = (each for each in recurrences(subject.program, subject.rounding) if each.kind == "counter")
    for counter, *others in subject.by_line(RULE.code, counters, lambda each: each.op):
        last = exact_up_to(counter.state.dtype) * counter.added
        yield Problem(
            frame_of(counter.op),
            f"a counter in {counter.state.dtype} stops at about {last:,g}",
            "count in int32 or float32",
            WrongResult(),
            occurrences=1 + len(others),
            label=counter.name,
            detail=f"from there on, adding {counter.added:g} rounds back to the same value",
            cost={"dtype": counter.state.dtype, "largest": last, "use": "counter"},
            holds_at_any_size=counter.trips is None,
        )


def check_run(run: Run) -> Iterator[Problem]:
    for seen in eager_roundings(run, "positions"):
        yield eager_problem(seen, _too_narrow(f"whole numbers up to {seen.size:,.0f}", seen.dtype, seen.dtype), REMEDY)


def _too_narrow(numbers: str, where: str, dtype: str) -> str:
    return f"{numbers} are rounded to {where}, which tells them apart only up to {exact_up_to(dtype):,}"


def _message(rounding: Rounding) -> str:
    known, dtype = rounding.range, "the MXU's bf16" if rounding.by == "mxu" else rounding.dtype
    if known.step != 1:
        count = (known.high - known.low if known.is_bounded else known.size) / known.step + 1
        return f"{count:,.0f} evenly spaced values are rounded to {dtype}, which cannot tell neighbours apart"
    numbers = f"whole numbers up to {known.size:,.0f}" if known.is_bounded else "positions or steps"
    return _too_narrow(numbers, dtype, rounding.dtype)


RULE = Rule(
    "TPU901",
    "merged-positions",
    "Positions, ids or a counter are in a float too narrow for them",
    check,
    check_run=check_run,
)
