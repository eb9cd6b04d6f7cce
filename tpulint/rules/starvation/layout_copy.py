from collections.abc import Iterator

from tpulint.cost.waste import LineWaste
from tpulint.diagnostics.problem import Problem
from tpulint.hardware.chips import LANES
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, copy_problems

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
    # Only the compiler finds these.
    "slice": ("a slice that no other op takes in", "make the pieces with separate matmuls, or store them apart"),
    "pad": ("padding that no other op takes in", "allocate the padded size once, or let the convolution pad"),
    "relayout": (
        "a change of layout at `{}`",
        "arguments and results have fixed layouts: jit this together with the code before and after it, "
        f"or make the last axis a multiple of {LANES} and the one before it a multiple of 8",
    ),
    "duplicate": (
        "keeping the old value at `{}`",
        "donate the array that is updated, and read its old value only before the update",
    ),
}
_IN_PLACE = ("relayout", "duplicate")


def check(subject: Subject) -> Iterator[Problem]:
    def word(line: LineWaste) -> Wording:
        op, (what, advice) = line.worst.op, _WORDS[line.worst.how]
        is_the_work = line.worst.how != "strided" and not subject.timeline.matmuls
        return Wording(
            f"{what.format(op.primitive)} copies {op.inputs[0]}",
            advice,
            f"{op.inputs[0]} to {op.outputs[0]}" if line.worst.how not in _IN_PLACE else str(op.outputs[0]),
            "there is no matmul to do it for free" if is_the_work else "",
        )

    return copy_problems(subject, RULE.code, _WORDS, word)


RULE = Rule(
    "TPU302", "layout-copy", "A reshape, transpose or strided slice copies a large array", check, thresholds=THRESHOLDS
)
