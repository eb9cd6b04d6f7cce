from collections import Counter
from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem
from tpulint.ir.primitives import has_trait
from tpulint.ir.program import Block, Frame, Op
from tpulint.rules.base import Rule, SourceFile, Subject
from tpulint.rules.source_faults import problem_of

_REMOVE = "return the value with the results, and look at it on the host; or put this under lax.cond, to run it rarely"
_REWRITE = "write it in jax, or do it on the host before or after the step"
_DEBUGGING = {"debug_print": ("a debug print", _REMOVE), "debug_callback": ("a debug callback", _REMOVE)}


def _callbacks(block: Block, times: int) -> Iterator[tuple[Op, int]]:
    """Those under a condition are left out, since that is the way to run one rarely."""
    for op in block.ops:
        if has_trait(op, "callback"):
            yield op, times
        elif op.primitive != "cond" and op.trips != 0:
            for body in op.bodies:
                yield from _callbacks(body, times * (op.trips or 1))


def check(subject: Subject) -> Iterator[Problem]:
    silenced = subject.silenced(RULE.code)
    counts = Counter[tuple[str, tuple[Frame, ...]]]()
    for op, times in _callbacks(subject.program.body, 1):
        if not silenced(op):
            counts[op.primitive, op.frames[:1]] += times
    for (primitive, frames), times in counts.items():
        what, help = _DEBUGGING.get(primitive, (primitive, _REWRITE))
        yield Problem(
            frames[0] if frames else None,
            f"{what} makes compiled code call the host",
            help,
            Stalls(),
            occurrences=times,
            label=f"{plural(times, 'time')} in each call",
            detail="each is a round trip between the TPU and Python",
            cost={"callbacks": times, "reason": primitive},
            holds_at_any_size=True,
        )


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "callback":
            when = "iteration of a compiled loop" if fault.form == "loop" else "call of compiled code"
            cure = "return the value and use it outside, or put the call under lax.cond or a debug flag that is off"
            yield problem_of(
                fault, f"{fault.subject} goes to the host on every {when}", cure, Stalls(), "compiled from here"
            )


RULE = Rule("TPU603", "host-callback", "Compiled code calls back to the host", check, check_source=check_source)
