from collections.abc import Iterator

from tpulint.cost.chips import LANES
from tpulint.cost.copies import layout_copies
from tpulint.cost.waste import LineWaste
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, check_lines

_WORDS = {
    "strided": (
        "a strided slice of a tiled axis",
        "take contiguous halves (permute the weights once to match), or put the interleaved axis first",
    ),
    "reversed": ("reversing an axis", "reverse a smaller array, such as the weights, or index from the other end"),
    "transpose": (
        "a transpose that moves the tiled axes",
        "let a matmul produce the order that you need (use einsum, or permute weights), and keep the last axis last",
    ),
    "reshape": (
        "a reshape that changes the tiled axes",
        f"split or merge only the leading axes, keep the last a multiple of {LANES}, or permute the weights instead",
    ),
}


def check(subject: Subject) -> Iterator[Finding]:
    def word(line: LineWaste) -> Wording:
        op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
        is_the_work = line.worst.how != "strided" and subject.estimate and not subject.estimate.matmuls
        return Wording(
            f"{what} copies {op.inputs[0]}",
            advice,
            f"{op.inputs[0]} to {op.outputs[0]}",
            "there is no matmul to do it for free" if is_the_work else "",
        )

    return check_lines(RULE, subject, layout_copies, word)


RULE = Rule("TPU302", "layout-copy", "A reshape, transpose or strided slice copies a large array", check)
