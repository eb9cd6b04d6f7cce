from collections.abc import Iterator

from tpulint.cost.timing.kernels import START_UP_SECONDS
from tpulint.cost.waste import LineWaste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.indexing import index_count
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.lookups import serial_lookups
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_WORDS = {
    "scatter": ("an update", "index whole rows: array.at[batch[:, None], offsets[:, None] + arange(n)].set(new)"),
    "gather": ("a slice", "index whole rows: array[offsets[:, None] + arange(n)]"),
}


def check(subject: Subject) -> Iterator[Problem]:
    for line in worst_lines(serial_lookups(subject.timeline), subject, RULE.code):
        # The same rows move, in one kernel.
        trips = sum((each.kernels[0].start_up_seconds - START_UP_SECONDS) * each.times for each in line.wastes)
        yield line_problem(subject, line, _word(line), Saves(trips))


def _word(line: LineWaste) -> Wording:
    op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
    return Wording(
        f"{what} at {index_count(op):,} offsets, as vmap makes of a dynamic one, runs as a serial loop",
        advice,
        f"{index_count(op):,} trips over {op.inputs[0]}",
    )


RULE = Rule(
    "TPU306",
    "serial-update",
    "A batch of dynamic updates or slices runs as a serial loop",
    check,
    thresholds=THRESHOLDS,
)
