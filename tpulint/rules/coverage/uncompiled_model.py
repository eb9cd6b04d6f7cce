from collections.abc import Iterator

from tpulint.diagnostics.impact import Unchecked
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    if subject.compiled and (failure := subject.compiled.failure):
        yield Problem(
            None,
            f"{subject.trace.name} was not compiled: {failure.reason}",
            failure.advice,
            Unchecked(),
            detail="its findings and figures are still the estimates",
            cost={"reason": failure.reason},
            holds_at_any_size=True,
        )


RULE = Rule(
    "TPU004", "uncompiled-model", "With --compile, the compiler gave no answer for a model", check, needs_compiler=True
)
