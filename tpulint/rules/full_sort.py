from collections.abc import Iterator

from tpulint.cost.vector import sorted_length
from tpulint.cost.vector_stalls import needless_sorts
from tpulint.cost.waste import LineWaste
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, check_lines


def check(subject: Subject) -> Iterator[Finding]:
    return check_lines(RULE, subject, needless_sorts, _word)


def _word(line: LineWaste) -> Wording:
    op, k = line.worst.op, line.worst.how
    advice = "argmax or argmin" if k == "1" else f"jax.lax.top_k(x, {k}), or top_k(-x, {k}) for the smallest"
    return Wording(
        f"all {sorted_length(op):,} values are sorted, and no more than {k} from one end are read",
        f"use {advice}",
        f"sorts {op.inputs[0]}",
    )


RULE = Rule("TPU307", "full-sort", "A whole axis is sorted where top_k would do", check)
