from collections.abc import Iterator

from tpulint.cost.copies import unhidden_passes
from tpulint.cost.waste import LineWaste
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, check_lines

_WORDS = {
    "elementwise": ("elementwise work on", "move it next to a matmul, or onto the smaller side of one"),
    "reduction": (
        "a reduction over",
        "take all the statistics in one pass, reduce before the matmul that widens the array, or use a fused kernel",
    ),
}


def check(subject: Subject) -> Iterator[Finding]:
    if subject.estimate and subject.estimate.matmuls:
        yield from check_lines(RULE, subject, unhidden_passes, _word, subject.thresholds.pass_share)


def _word(line: LineWaste) -> Wording:
    op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
    array = max(op.inputs + op.outputs, key=lambda tensor: tensor.size)
    narrower = "; bf16 would halve it" if array.dtype == "f32" and line.bytes >= array.data_bytes * line.times else ""
    return Wording(f"{what} {array} is a pass over HBM that no matmul hides", advice + narrower, str(array))


RULE = Rule("TPU304", "unhidden-pass", "Elementwise work or a reduction makes its own pass over HBM", check)
