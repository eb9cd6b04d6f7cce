from collections.abc import Iterator
from dataclasses import replace

from tpulint.base.units import memory
from tpulint.cost.waste import by_line
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem
from tpulint.ir.indexing import index_count
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.lookups import table_lookups
from tpulint.rules.starvation.step_share import Wording, line_problem

_LEAST_SHARE = 0.01


def check(subject: Subject) -> Iterator[Problem]:
    timeline, least_bytes = subject.timeline, subject.thresholds.embedding_mib * 2**20
    if not subject.chip.sparse_cores:
        return
    large = (lookup for lookup in table_lookups(timeline) if lookup.op.inputs[0].data_bytes >= least_bytes)
    for line in by_line(large, timeline, subject.silenced(RULE.code)):
        if line.share >= _LEAST_SHARE:
            op = line.worst.op
            wording = Wording(
                f"{index_count(op):,} rows are looked up in a table of {memory(op.inputs[0].data_bytes)}, "
                f"which suits {subject.chip.name}'s SparseCores",
                "the jax-tpu-embedding library keeps the lookup, its gradient and the table's update on them",
                str(op.inputs[0]),
                "the gain is not estimated",
            )
            yield replace(line_problem(subject, line, wording, TimeSpent(line.seconds)), measures=())


RULE = Rule(
    "TPU311",
    "large-embedding",
    "A large embedding lookup could run on the SparseCores",
    check,
    thresholds=("embedding-mib",),
    is_advice=True,
)
