from collections.abc import Iterator

from tpulint.cost.numerics.floats import exact_up_to
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject
from tpulint.rules.numerics.statistics import Statistics


def check(subject: Subject) -> Iterator[Problem]:
    found = Statistics(subject.program).one_pass_variances()
    for (op, mean), *others in subject.by_line(RULE.code, found, lambda each: each[0]):
        yield Problem(
            frame_of(op),
            f"a variance is the difference of two {mean.dtype} means, which cancel",
            "take the statistics of `x.astype(jnp.float32)`, or use `jnp.var`; "
            "in Flax, leave `force_float32_reductions` on",
            WrongResult(),
            occurrences=1 + len(others),
            label=f"mean(x**2) - mean(x)**2, from {mean}",
            detail=f"nothing of it is left once the mean is {exact_up_to(mean.dtype) ** 0.5:.0f} standard deviations",
            cost={"dtype": mean.dtype},
            holds_at_any_size=True,
        )


RULE = Rule("TPU905", "narrow-variance", "A variance cancels in a 16-bit float", check)
