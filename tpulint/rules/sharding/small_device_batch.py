from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Subject
from tpulint.rules.padding.causes import Cause
from tpulint.rules.padding.mxu_padding import Wording, check_padding


def check(subject: Subject) -> Iterator[Problem]:
    for convolutions in (False, True):
        yield from check_padding(subject, RULE.code, _word, convolutions=convolutions, blame="batch")


def _word(cause: Cause) -> Wording:
    sharding = cause.timeline.program.sharding
    assert sharding and sharding.batch
    batch, (lhs, rhs) = sharding.batch, cause.worst.use.op.inputs[:2]
    needed = -(-cause.padded_size * -(-batch.whole // batch.ways) // cause.size) * batch.ways
    return Wording(
        f"a batch of {batch.whole} over {batch.over} leaves each device {plural(cause.size, 'row')}",
        f"{lhs} @ {rhs} on each device",
        advice=f"a batch of {needed} would fill the tile; or split the batch fewer ways, and the model more",
        suggests_sizes=False,
    )


RULE = Rule(
    "TPU703",
    "small-device-batch",
    "Each device's share of the batch is too small to fill a tile",
    check,
    thresholds=("padding-share",),
)
