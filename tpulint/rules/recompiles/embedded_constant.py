from collections.abc import Iterator

from tpulint.base.units import memory, plural
from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op, Tensor
from tpulint.rules.base import Rule, Subject

_MIB = 1 << 20


def check(subject: Subject) -> Iterator[Problem]:
    timeline, silenced = subject.timeline, subject.silenced(RULE.code)
    if not timeline.program.embedded:
        return
    first_use: dict[Tensor, Op] = {}
    for op, _ in timeline.ops():
        for tensor in op.inputs:
            if tensor.id in timeline.program.embedded:
                first_use.setdefault(tensor, op)
    constants = [tensor for tensor, op in first_use.items() if not silenced(op)]
    total = sum(tensor.data_bytes for tensor in constants)
    if not constants or total < subject.thresholds.constant_mib * _MIB:
        return
    largest = max(constants, key=lambda tensor: tensor.data_bytes)
    yield Problem(
        frame_of(first_use[largest]),
        f"{memory(total)} of closed-over arrays are compiled into the program",
        "pass them as arguments of the jitted function",
        Compiles(),
        occurrences=len(constants),
        label=f"{largest}" + (f", the largest of {plural(len(constants), 'constant')}" if len(constants) > 1 else ""),
        detail="this jax copies them into the code of each compile, which slows it and holds them in memory again",
        cost={"constant_bytes": total},
        holds_at_any_size=True,
    )


RULE = Rule(
    "TPU207", "embedded-constant", "A large array is compiled into the program", check, thresholds=("constant-mib",)
)
