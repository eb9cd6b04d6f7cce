from collections import Counter
from collections.abc import Iterator

from tpulint.base.units import duration, memory, percent
from tpulint.cost.breakdown import Breakdown, Line
from tpulint.diagnostics.budget import Budget
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.impact import Refusal, TimeSpent
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Subject
from tpulint.rules.coverage.untraced_model import shortened

_MOST_LINES = 2


class _BudgetRule(Rule):
    @property
    def needs(self) -> tuple[str, ...]:
        return ("trace",)


RULE = _BudgetRule("TPU006", "over-budget", "A target's time, peak memory or MFU is outside its budget")


def excesses(subject: Subject, summary: TargetSummary, budget: Budget) -> Iterator[Problem]:
    seconds, peak, mfu = summary.seconds or 0, summary.peak_bytes or 0, summary.mfu or 0
    if budget.seconds and seconds > budget.seconds:
        what = f"takes an estimated {duration(seconds)}, over its budget of {duration(budget.seconds)}"
        yield _problem(subject, "seconds", what, seconds, budget.seconds)
    if budget.peak_gib and peak > budget.peak_gib * 2**30:
        what = f"has a peak of {memory(peak)}, over its budget of {memory(budget.peak_gib * 2**30)}"
        yield _problem(subject, "peak-gib", what, peak / 2**30, budget.peak_gib)
    if budget.mfu and mfu < budget.mfu:
        what = f"has an estimated MFU of {percent(mfu)}, under its budget of {percent(budget.mfu)}"
        yield _problem(subject, "mfu", what, mfu, budget.mfu)


def _problem(subject: Subject, key: str, what: str, figure: float, limit: float) -> Problem:
    trace, excess = subject.trace, abs(figure - limit) / limit
    return Problem(
        None,
        f"{shortened(trace.name)} {what}",
        f"see what changed with `tpulint diff`, or where it goes with `tpulint profile`; or change the budget's {key}",
        Refusal(is_certain=False) if key == "peak-gib" else TimeSpent(subject.timeline.seconds * min(excess, 1)),
        cost={"budget": key, "limit": limit, "figure": figure, "over_budget": excess},
        related=[(Frame(*line), text) for line, text in _largest(subject, key)],
        cause=(trace.path, trace.name, subject.chip, key),
        holds_at_any_size=True,
    )


def _largest(subject: Subject, key: str) -> list[tuple[Line, str]]:
    breakdown, amounts = Breakdown(subject.timeline), dict[Line | None, float]()
    if key == "peak-gib":
        held = Counter[Line | None]()
        for arrays in breakdown.at_peak:
            held[arrays.line] += arrays.bytes
        amounts.update(held)
    else:
        amounts = {line: c.seconds - c.useful_seconds * (key == "mfu") for line, c in breakdown.lines.items()}
    lines = sorted(filter(None, amounts), key=lambda line: -amounts[line])[:_MOST_LINES]
    if key == "peak-gib":
        return [(line, f"holds {memory(amounts[line])} at the peak") for line in lines]
    return [(line, f"takes {duration(amounts[line])}{' beyond its useful FLOPs' * (key == 'mfu')}") for line in lines]
