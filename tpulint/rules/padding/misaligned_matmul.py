from collections.abc import Iterator

from tpulint.diagnostics.problem import Problem
from tpulint.hardware.chips import LANES
from tpulint.rules.base import Rule, Subject
from tpulint.rules.padding.causes import Cause
from tpulint.rules.padding.mxu_padding import Wording, check_padding

_SUBJECTS = {
    "k": "matmul contracts over {}",
    "m": "matmul has a row count of {}",
    "n": "matmul has an output width of {}",
}


def check(subject: Subject) -> Iterator[Problem]:
    return check_padding(subject, RULE.code, _word, convolutions=False)


def _word(cause: Cause) -> Wording:
    lhs, rhs = cause.worst.use.op.inputs[:2]
    m, k, n = map(round, cause.worst.padded)
    label = f"{lhs} @ {rhs} runs as [{m},{k}] @ [{k},{n}]"
    if cause.size == 1:
        return Wording("matmul has a vector on one side", label, "its time goes to reading the matrix, not to the MXU")
    if not cause.heads:
        return Wording(_SUBJECTS[cause.role].format(cause.size), label)
    subject = f"attention has a head size of {cause.size}"
    if cause.size % LANES == 0:
        return Wording(subject, label, "the compiler rates a wider head slower")
    if not cause.heads.heads_first:
        return Wording(subject, label, "the compiler does not charge for it in a [batch, time, heads, size] layout")
    advice = (
        f"as [batch, heads, time, size] the compiler copies q, k and v into {LANES} lanes, so use fewer, wider heads"
    )
    return Wording(subject, label, advice=advice)


RULE = Rule(
    "TPU101",
    "misaligned-matmul",
    "A matmul dimension is not a multiple of the MXU's width",
    check,
    thresholds=("padding-share",),
    fix="unsafe",
)
