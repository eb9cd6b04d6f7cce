from collections.abc import Iterator

from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import LineWaste, Waste
from tpulint.diagnostics.findings import Finding
from tpulint.ir.indexing import is_indexed
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import Wording, check_lines

_WORDS = {
    "elementwise": ("elementwise work on", "move it next to a matmul, or onto the smaller side of one"),
    "reduction": (
        "a reduction over",
        "take all the statistics in one pass, reduce before the matmul that widens the array, or use a fused kernel",
    ),
}


def unhidden_passes(timeline: Timeline) -> Iterator[Waste]:
    """Elementwise work and reductions in kernels of their own. Pooling, and an update of the weights, have to be."""
    for schedule, times in timeline.runs:
        for slot in schedule.slots:
            kernel = slot.kernel
            if not kernel or kernel.kind not in ("elementwise", "reduction"):
                continue
            if any(is_indexed(op) or "window_dimensions" in op.params for op in kernel.ops):
                continue
            read_arguments = {array.tensor.shape for array in slot.group.reads if not array.maker}
            if not any(array.is_result and array.tensor.shape in read_arguments for array in slot.group.writes):
                yield Waste(kernel.root, kernel.memory_seconds * times, kernel.hbm_bytes * times, times, kernel.kind)


def check(subject: Subject) -> Iterator[Finding]:
    if subject.timeline and subject.timeline.matmuls:
        yield from check_lines(RULE, subject, unhidden_passes, _word, subject.thresholds.pass_share)


def _word(line: LineWaste) -> Wording:
    op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
    array = max(op.inputs + op.outputs, key=lambda tensor: tensor.size)
    narrower = "; bf16 would halve it" if array.dtype == "f32" and line.bytes >= array.data_bytes * line.times else ""
    return Wording(f"{what} {array} is a pass over HBM that no matmul hides", advice + narrower, str(array))


RULE = Rule("TPU304", "unhidden-pass", "Elementwise work or a reduction makes its own pass over HBM", check)
