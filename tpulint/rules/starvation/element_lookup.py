import math
from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.cost.timing.kernels import START_UP_SECONDS
from tpulint.diagnostics.impact import Saves, TimeSpent
from tpulint.diagnostics.problem import Problem
from tpulint.hardware.chips import Chip
from tpulint.ir.indexing import index_count, row_length
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.lookups import element_lookups
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_ADVICE = {
    "gather": "among a few choices, multiply by one_hot and sum, or use where; otherwise gather whole rows, or slice",
    "scatter": "into a few bins, compare with one_hot and sum, or use where; otherwise scatter whole rows",
}


def check(subject: Subject) -> Iterator[Problem]:
    for line in worst_lines(element_lookups(subject.timeline), subject, RULE.code):
        op, how = line.worst.op, line.worst.how
        wording = Wording(
            f"a {how} of {plural(row_length(op), 'element')} at a time, {index_count(op):,} times, "
            "runs far below the speed of memory",
            _ADVICE[how],
            f"{index_count(op):,} indices into {op.inputs[0]}",
            f"{subject.chip.name} can run it on a SparseCore" if subject.chip.sparse_cores and how == "gather" else "",
        )
        saved = line.seconds - sum(_one_hot_seconds(each.op, subject.chip) * each.times for each in line.wastes)
        # Among many choices a one-hot is no remedy, and what whole rows would save depends on the algorithm.
        yield line_problem(
            subject, line, wording, Saves(saved) if 2 * saved > line.seconds else TimeSpent(line.seconds)
        )


def _one_hot_seconds(op: Op, chip: Chip) -> float:
    """One pass over the arrays, with a comparison, a select and an addition for each index and choice."""
    operand = op.inputs[0]
    chosen = op.params["start_index_map" if kind_of(op) == "gather" else "scatter_dims_to_operand_dims"]
    slots = 3 * index_count(op) * row_length(op) * math.prod(operand.shape[axis] for axis in chosen)
    moved = sum(tensor.data_bytes for tensor in op.inputs + op.outputs)
    return max(slots / chip.vector_rate, moved / chip.hbm_rate) + START_UP_SECONDS


RULE = Rule("TPU305", "element-lookup", "A gather or scatter moves one element at a time", check, thresholds=THRESHOLDS)
