from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.cost.waste import LineWaste
from tpulint.diagnostics.findings import Finding
from tpulint.ir.indexing import index_count, row_length
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.lookups import element_lookups
from tpulint.rules.starvation.step_share import Wording, check_lines

_ADVICE = {
    "gather": "among a few choices, multiply by one_hot and sum, or use where; otherwise gather whole rows, or slice",
    "scatter": "into a few bins, compare with one_hot and sum, or use where; otherwise scatter whole rows",
}


def check(subject: Subject) -> Iterator[Finding]:
    def word(line: LineWaste) -> Wording:
        op, how = line.worst.op, line.worst.how
        is_offloaded = subject.chip.sparse_cores and how == "gather"
        return Wording(
            f"a {how} of {plural(row_length(op), 'element')} at a time, {index_count(op):,} times, "
            "runs far below the speed of memory",
            _ADVICE[how],
            f"{index_count(op):,} indices into {op.inputs[0]}",
            f"{subject.chip.name} can run it on a SparseCore" if is_offloaded else "",
        )

    return check_lines(RULE, subject, element_lookups, word)


RULE = Rule("TPU305", "element-lookup", "A gather or scatter moves one element at a time", check)
