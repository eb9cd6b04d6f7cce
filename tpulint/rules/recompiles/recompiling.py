"""What the findings on observed recompiles have in common."""

from typing import Any

from tpulint.base.units import plural
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.rules.base import Rule, Run
from tpulint.rules.recompiles.causes import Recompile, Recompiles

_MOST_SHOWN, _MOST_LISTED = 3, 100


def by_count(recompiles: Recompiles) -> tuple[Severity, str]:
    """One more compile may well be meant, as for a prompt and then single tokens."""
    return ("warning", "") if len(recompiles.each) > 1 else ("note", "; cheap, if it stays at two")


def _in_words(recompile: Recompile) -> str:
    first, *others = recompile.changes
    change = f"{first}{f' (and {len(others)} more)' if others else ''}" if first.before else ""
    return f"call {recompile.call:,}" + (f", {change}" if change else "")


def recompile_finding(
    rule: Rule, run: Run, recompiles: Recompiles, severity: Severity, cause: str, help: str, **cost: Any
) -> Finding:
    site, each = recompiles.calls.site, recompiles.each
    callers = [frame for frame in site.frames[1:] if frame.function != "<module>"]
    related = [(site.definition, "compiled each time"), *((frame, "called from here") for frame in callers[:1])]
    shown = "; ".join(map(_in_words, each[:_MOST_SHOWN]))
    more = f"; and {len(each) - _MOST_SHOWN:,} more" if len(each) > _MOST_SHOWN else ""
    return rule.observed(
        run,
        site.frames[0],
        severity,
        f"{site.function} compiled {len(each) + 1:,} times: {cause}",
        help,
        target=site.function,
        occurrences=len(each),
        label=f"{plural(len(each), 'recompile')} in {plural(recompiles.calls.total, 'call')}",
        detail=shown + more,
        related=tuple(run.related(at, text) for at, text in related if at and at[:2] != site.frames[0][:2]),
        cost={
            "cause": recompiles.kind,
            "compiles": len(each) + 1,
            "calls": recompiles.calls.total,
            "changes": [
                {"call": recompile.call, "argument": change.name, "from": change.before, "to": change.after}
                for recompile in each[:_MOST_LISTED]
                for change in recompile.changes[:_MOST_SHOWN]
            ],
            **cost,
        },
        # A compile takes seconds, which outweighs any waste within one step.
        seconds=float(len(each)),
    )
