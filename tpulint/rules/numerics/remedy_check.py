"""Tells whether another rule's remedy, a narrower dtype or a lower precision, would spoil the numerics."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.numerics.rounding import RoundingFlow
from tpulint.ir.frames import line_of
from tpulint.ir.program import Op, Program
from tpulint.rules.base import Subject
from tpulint.rules.numerics.narrow_sum import loop_terms, narrow_sums
from tpulint.rules.numerics.statistics import Statistics


class Spoiled(NamedTuple):
    op: Op
    what: str


def spoiled_by(subject: Subject, remedied: Program) -> list[Spoiled]:
    """What is sound in the subject, and would not be in the same program with the remedy applied."""
    after = list(_faults(subject, remedied, RoundingFlow(remedied)))
    before = _faults(subject, subject.program, subject.rounding) if after else ()
    known = {(line_of(each.op), each.what) for each in before}
    return [each for each in after if (line_of(each.op), each.what) not in known]


def _faults(subject: Subject, program: Program, flow: RoundingFlow) -> Iterator[Spoiled]:
    limits, statistics = subject.thresholds, Statistics(program)
    for harm in flow.harms:
        if harm.rounding.op and (harm.rounding.merges or harm.error >= limits.angle_error):
            yield Spoiled(harm.rounding.op, "the angles" if harm.use == "angle" else "the positions")
    # `jnp.sum` widens its own accumulator, whatever it is given.
    sums = (each for each in narrow_sums(program, flow) if each.how != "reduction")
    yield from (Spoiled(each.op, "the sum") for each in sums if loop_terms(each) >= limits.summed_terms)
    yield from (Spoiled(op, "the loss") for op, _, _ in statistics.log_softmaxes())
    yield from (Spoiled(op, "the variance") for op, _ in statistics.one_pass_variances())
