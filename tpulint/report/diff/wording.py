"""A comparison in words, which the terminal and Markdown share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tpulint.base.units import duration, memory, percent, plural, signed
from tpulint.commands.diff.records import Behind, Cause, Change, Comparison
from tpulint.diagnostics.findings import SEVERITIES, TargetSummary
from tpulint.report import figures

_MOST_CAUSES, _LEAST_SHARE = 4, 0.03


class Figure(NamedTuple):
    title: str
    before: str
    after: str
    change: str
    """Empty if it did not move."""
    is_worse: bool


def figures_of(change: Change) -> dict[str, Figure]:
    """By a key that is the same for every target. Those that neither side has are left out."""
    sides = [each if each and each.status == "traced" else None for each in (change.before, change.after)]
    unit = "tokens" if all(each.tokens for each in sides if each) else "examples"

    def each(count: str) -> Callable[[TargetSummary], float | None]:
        return lambda t: (t.seconds or 0) / getattr(t, count) if getattr(t, count) else None

    kinds: dict[str, tuple[str, Callable[[TargetSummary], float | None], Callable[[float], str]]] = {
        "step": ("step", lambda t: t.seconds, duration),
        "example": ("each example", each("examples"), duration),
        "token": ("each token", each("tokens"), duration),
        "mfu": ("MFU", lambda t: t.mfu or None, percent),
        "peak": ("peak memory", lambda t: t.peak_bytes, memory),
        "dollars": (figures.BULK_NAMES[unit], lambda t: figures.bulk_price(t, unit), figures.dollars),
    }
    if not any(side and side.examples for side in sides):
        kinds["dollars"] = ("1M steps", _price_of_steps, figures.dollars)
    found = {}
    for key, (title, value_of, shown) in kinds.items():
        old, new = (value_of(side) if side else None for side in sides)
        if old is not None or new is not None:
            share = new / old - 1 if old and new else 0
            moved = _relative(share) if abs(share) >= 0.001 else ""
            was, now = ("" if value is None else shown(value) for value in (old, new))
            found[key] = Figure(title, was, now, moved, (share > 0) != (key == "mfu"))
    return found


def _price_of_steps(target: TargetSummary) -> float | None:
    return None if target.dollars_per_hour is None else target.dollars_per_hour / 3600 * 1e6 * (target.seconds or 0)


def _relative(share: float) -> str:
    return f"{share + 1:.3g}x" if share >= 0.995 else signed(share, percent)


def outcome(change: Change) -> str:
    before, after = change.before, change.after
    if change.status == "added" and before:
        return "not compared, since it did not trace at the base"
    if change.status == "failed":
        return change.verdict or ("does not trace, here or at the base" if before else "does not trace")
    chips = [each.slice or each.chip for each in (before, after) if each]
    remarks = [f"on {chips[-1]}, was on {chips[0]}"] * (chips[0] != chips[-1])
    remarks += [f"{change.growth:.3g} times the batch"] * (change.growth != 1)
    remarks += ["guessed sizes"] * bool(change.latest.guessed)
    if unpriced := sorted({name for each in (before, after) if each for name in each.unpriced}):
        remarks.append(f"not priced: {', '.join(unpriced)}")
    return ", ".join([change.verdict or change.status, *remarks])


def reason_of(change: Change) -> str:
    """Why a side did not trace."""
    failed = (each for each in (change.after, change.before) if each and each.status == "failed")
    return next((each.reason or "" for each in failed), "")


def worth_showing(comparison: Comparison) -> list[Change]:
    """The regressions first. A call that only creates state is left out, if it merely follows its model."""
    moved = [change for change in comparison.changes if change.status != "same"]
    steps = {change.status for change in moved if _role(change) != "init"}
    moved = [c for c in moved if _role(c) != "init" or c.status not in steps or (c.verdict and c.status == "changed")]
    return sorted(moved, key=lambda change: (not change.verdict, -abs(change.slowdown or 0)))


def _role(change: Change) -> str | None:
    return (change.before or change.latest).role


def main_causes(change: Change) -> Iterator[Cause]:
    seconds = sum(abs(cause.seconds) for cause in change.causes)
    size = sum(abs(cause.peak_bytes) for cause in change.causes)
    large = [c for c in change.causes if abs(c.seconds) > _LEAST_SHARE * seconds or abs(c.peak_bytes) > size / 5]
    return iter((large or change.causes)[:_MOST_CAUSES])


def amounts(cause: Cause) -> tuple[str, str]:
    return signed(cause.seconds, duration) * bool(cause.seconds), signed(cause.peak_bytes, memory) * bool(
        cause.peak_bytes
    )


def closing_line(comparison: Comparison) -> str:
    changes, report = comparison.changes, comparison.report
    statuses, severities = Counter(each.status for each in changes), Counter(f.severity for f in report.findings)
    compared = statuses["same"] + statuses["changed"]
    looked = f"Compared {compared} of {plural(len(changes), 'target')}" if changes else "Found no model to compare"
    looked += f" with {comparison.base.label}"
    if moved := [f"{statuses[each]} {each}" for each in ("changed", "added", "removed", "failed") if statuses[each]]:
        left_out = len(changes) - statuses["same"] - len(worth_showing(comparison))
        looked += f": {', '.join(moved)}" + f" ({left_out} of them only creating state)" * bool(left_out)
    if tally := ", ".join(plural(severities[each], each) for each in reversed(SEVERITIES) if severities[each]):
        return f"{looked}. {tally}."
    if report.incomplete or not compared:
        return f"{looked}."
    return f"{looked}. {'No regression' if comparison.has_moved else 'Nothing moved'}."


def edits_behind(change: Change, causes: Iterable[Cause]) -> list[Behind]:
    """The one behind most of the change first."""
    return list(dict.fromkeys(filter(None, (change.behind, *(cause.behind for cause in causes)))))[:_MOST_CAUSES]
