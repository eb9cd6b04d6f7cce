from collections.abc import Iterator

from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Rule, Subject


def check(subject: Subject) -> Iterator[Finding]:
    if subject.compiled and (failure := subject.compiled.failure):
        yield RULE.finding(
            subject,
            None,
            "warning",
            f"{subject.trace.name} was not compiled: {failure.reason}",
            failure.advice,
            detail="its findings and figures are still the estimates",
            cost={"reason": failure.reason},
        )


RULE = Rule("TPU004", "uncompiled-model", "With --compile, the compiler gave no answer for a model", check)
