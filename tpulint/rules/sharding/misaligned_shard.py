from collections.abc import Iterator

from tpulint.base.arithmetic import round_up
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Subject
from tpulint.rules.padding.causes import Cause
from tpulint.rules.padding.mxu_padding import Wording, check_padding


def check(subject: Subject) -> Iterator[Problem]:
    for convolutions in (False, True):
        yield from check_padding(subject, RULE.code, _word, convolutions=convolutions, blame="shard")


def _word(cause: Cause) -> Wording:
    split, width = cause.split, cause.timeline.chip.mxu_width
    assert split
    lhs, rhs = cause.worst.use.op.inputs[:2]
    fewer = max(ways for ways in range(1, split.ways) if split.whole % (ways * width) == 0)
    advice = f"make it {round_up(split.whole, split.ways * width)}, or " + (
        f"split it only {fewer} ways" if fewer > 1 else "split another dimension"
    )
    what = f"{split.whole} is aligned, but split over {split.over} it leaves each device {cause.size}"
    return Wording(what, f"{lhs} @ {rhs} on each device", advice=advice, suggests_sizes=False)


RULE = Rule(
    "TPU702",
    "misaligned-shard",
    "A dimension is aligned as a whole, but not on each device",
    check,
    thresholds=("padding-share",),
)
