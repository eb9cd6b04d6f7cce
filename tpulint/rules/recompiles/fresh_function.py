from collections.abc import Iterator

from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Rule, Run
from tpulint.rules.recompiles.causes import recompiles_in
from tpulint.rules.recompiles.recompiling import by_count, recompile_finding


def check_run(run: Run) -> Iterator[Finding]:
    for recompiles in recompiles_in(run):
        if recompiles.kind not in ("function", "object") or recompiles.cycles:
            continue
        if recompiles.kind == "function":
            cause = "it is a new function object each time"
            help = "define and jit it once, outside the loop, and pass what changes as an argument"
        else:
            name = recompiles.each[0].changes[0].name
            cause = f"{name} is a new object each time, and jit compares it by identity"
            help = f"make {name} once, outside the loop, or give its class __eq__ and __hash__"
        severity, excuse = by_count(recompiles)
        yield recompile_finding(RULE, run, recompiles, severity, cause + excuse, help)


RULE = Rule("TPU203", "fresh-function", "A new function object is compiled on each pass", check_run=check_run)
