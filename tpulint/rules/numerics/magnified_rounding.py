from collections.abc import Iterator

from tpulint.cost.numerics.floats import spacing
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Run, Subject
from tpulint.rules.numerics.harms import ON_MXU, rounded_array, where_it_shows, worst_by_line
from tpulint.rules.numerics.outside_jit import eager_problem, eager_roundings

_LISTED_FROM = 0.5
_REMEDY = "keep all that goes into {} in float32, and cast the result"


def check(subject: Subject) -> Iterator[Problem]:
    harms = (harm for harm in subject.rounding.harms if harm.error and not harm.rounding.merges)
    for op, harm in worst_by_line(subject, RULE.code, harms):
        rounding = harm.rounding
        factor = harm.error / (rounding.spacing / 2 or harm.error)
        dtype = "the MXU's bf16" if rounding.by == "mxu" else rounding.dtype
        what, unit = ("an angle", " radians") if harm.use == "angle" else ("an index", "")
        cause = f"rounding to {dtype}" + f", multiplied by about {factor:,.0f}," * (factor >= 2)
        size = "is taken to be about" if not rounding.range.is_bounded else "goes up to"
        yield Problem(
            frame_of(op),
            f"{cause} moves {what} by up to {harm.error:.3g}{unit}",
            ON_MXU if rounding.by == "mxu" else _REMEDY.format(what),
            WrongResult(),
            label=rounded_array(subject, rounding),
            detail=f"the value {size} {rounding.range.size:,.4g}, where {dtype} is {rounding.spacing:.2g} apart",
            cost={"dtype": rounding.dtype, "off_by": harm.error, "use": harm.use},
            related=where_it_shows(subject, harm),
            measures=[measure(_LISTED_FROM, angle_error=harm.error)],
        )


def check_run(run: Run) -> Iterator[Problem]:
    for seen in eager_roundings(run, "angle"):
        error = spacing(seen.dtype, seen.size) / 2
        message = f"rounding to {seen.dtype} moves an angle by up to {error:.3g} radians"
        yield eager_problem(seen, message, _REMEDY.format("an angle"), [measure(_LISTED_FROM, angle_error=error)])


RULE = Rule(
    "TPU902",
    "magnified-rounding",
    "A large factor magnifies rounding, in an angle or an index",
    check,
    check_run=check_run,
    thresholds=("angle-error",),
)
