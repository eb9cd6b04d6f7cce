import functools
from collections.abc import Iterator

from tpulint.cost.kinds import every_op
from tpulint.cost.unrolling import unrolled_loops
from tpulint.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.source.loops import loops_around

_LARGE_PROGRAM = 1000


def check(subject: Subject) -> Iterator[Finding]:
    program, least = subject.trace.program, subject.thresholds.unrolled_passes
    ops = list(every_op(program.body)) if program else []
    if len(ops) < least:
        return
    around = functools.cache(lambda frame: loops_around(subject.sources.text(frame.path), frame))
    for loop in unrolled_loops(ops, around):
        if loop.passes < max(least, 2):
            continue
        if loop.ops < _LARGE_PROGRAM:
            excuse = "; cheap, at that size"
        else:
            excuse = "" if loop.shares_weights or loop.passes >= 2 * least else "; usual for layers"
        severity: Severity = "note" if excuse else "warning"
        yield RULE.finding(
            subject,
            loop.loop,
            *unless_guessed(
                subject, severity, f"a Python loop is unrolled {loop.passes:,} times, into {loop.ops:,} ops{excuse}"
            ),
            "use lax.scan (or nn.scan, nnx.scan), which compiles the body once; use vmap if the passes are independent",
            label=f"{loop.ops:,} of the program's {len(ops):,} ops",
            detail="compile time and code size grow with the number of passes",
            cost={"passes": loop.passes, "ops": loop.ops},
        )


RULE = Rule("TPU206", "unrolled-loop", "A Python loop is unrolled into a huge program", check)
