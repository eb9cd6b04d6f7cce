from collections.abc import Iterator

from tpulint.base.arithmetic import is_bucket
from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Rule, Run
from tpulint.rules.recompiles.causes import Recompiles, recompiles_in
from tpulint.rules.recompiles.recompiling import by_count, recompile_finding


def check_run(run: Run) -> Iterator[Finding]:
    for recompiles in recompiles_in(run):
        is_few = len(recompiles.compiles) <= run.thresholds.compiles
        if recompiles.kind not in ("static", "choice") or (is_few and _is_deliberate(recompiles)):
            continue
        name = recompiles.each[0].changes[0].name
        severity, excuse = by_count(recompiles)
        if is_few and recompiles.cycles:
            severity, excuse = "note", "; cheap, since its values recur"
        yield recompile_finding(
            RULE,
            run,
            recompiles,
            severity,
            f"the static value {name} changes{excuse}",
            f"pass {name} as an array that jit traces; if it sets a shape, round it up to a multiple of 16 and mask",
        )


def _is_deliberate(recompiles: Recompiles) -> bool:
    values = (text for each in recompiles.each for change in each.changes for text in (change.before, change.after))
    return recompiles.kind == "choice" or all(text.isdecimal() and is_bucket(int(text)) for text in values)


RULE = Rule(
    "TPU204", "changing-static", "A static value keeps changing, and each value compiles again", check_run=check_run
)
