from collections.abc import Iterator
from dataclasses import replace

from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import LineWaste, Waste
from tpulint.cost.what_if import rewrite
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import line_of
from tpulint.ir.indexing import is_indexed
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.numerics.remedy_check import spoiled_by
from tpulint.rules.starvation.step_share import LISTED_FROM, Wording, line_problem, long_enough, worst_lines

_WORDS = {
    "elementwise": ("elementwise work on", "move it next to a matmul, or onto the smaller side of one"),
    "reduction": (
        "a reduction over",
        "take all the statistics in one pass, reduce before the matmul that widens the array, or use a fused kernel",
    ),
}


def unhidden_passes(timeline: Timeline) -> Iterator[Waste]:
    """Elementwise work and reductions in kernels of their own. Pooling, and an update of the weights, have to be."""
    for slot, kernel, times in timeline.slots():
        if kernel.kind not in _WORDS or any(is_indexed(op) or "window_dimensions" in op.params for op in kernel.ops):
            continue
        read_arguments = {array.tensor.shape for array in slot.group.reads if not array.maker}
        if not any(array.is_result and array.tensor.shape in read_arguments for array in slot.group.writes):
            seconds, moved = kernel.memory_seconds * times, kernel.hbm_bytes * times
            yield Waste(kernel.root, seconds, moved, times, kernel.kind, (kernel,))


def check(subject: Subject) -> Iterator[Problem]:
    for line in worst_lines(unhidden_passes(subject.timeline), subject, RULE.code) if subject.timeline.matmuls else ():
        problem = line_problem(
            subject, line, _word(line, subject), TimeSpent(line.seconds, subject.thresholds.pass_share)
        )
        yield replace(problem, measures=[measure(LISTED_FROM, pass_share=line.share), long_enough(line)])


def _word(line: LineWaste, subject: Subject) -> Wording:
    op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
    array = max(op.inputs + op.outputs, key=lambda tensor: tensor.size)
    is_wide = array.dtype == "f32" and line.bytes >= array.data_bytes * line.times
    narrower = "; bf16 would halve it" if is_wide and not _needs_f32(line, subject) else ""
    return Wording(f"{what} {array} is a pass over HBM that no matmul hides", advice + narrower, str(array))


def _needs_f32(line: LineWaste, subject: Subject) -> bool:
    own = (op for op in every_op(subject.program.body) if line_of(op) == line_of(line.worst.op))
    narrowed = {tensor.id: "bf16" for op in own for tensor in op.outputs if tensor.dtype == "f32"}
    return bool(spoiled_by(subject, rewrite(subject.program, narrowed)))


RULE = Rule(
    "TPU304",
    "unhidden-pass",
    "Elementwise work or a reduction makes its own pass over HBM",
    check,
    thresholds=("pass-share", "step-microseconds"),
)
