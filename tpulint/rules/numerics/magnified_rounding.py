from collections.abc import Iterator

from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject
from tpulint.rules.numerics.harms import ON_MXU, rounded_array, where_it_shows, worst_by_line

_LISTED_FROM = 0.5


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
            ON_MXU if rounding.by == "mxu" else f"keep all that goes into {what} in float32, and cast the result",
            WrongResult(),
            label=rounded_array(subject, rounding),
            detail=f"the value {size} {rounding.range.size:,.4g}, where {dtype} is {rounding.spacing:.2g} apart",
            cost={"dtype": rounding.dtype, "error": harm.error, "use": harm.use},
            related=where_it_shows(subject, harm),
            measures=[measure(_LISTED_FROM, angle_error=harm.error)],
        )


RULE = Rule(
    "TPU902",
    "magnified-rounding",
    "A large factor magnifies rounding, in an angle or an index",
    check,
    thresholds=("angle-error",),
)
