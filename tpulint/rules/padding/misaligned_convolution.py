import math
from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.problem import Problem
from tpulint.ir.primitives import is_backward
from tpulint.rules.base import Rule, Subject
from tpulint.rules.padding.causes import Cause
from tpulint.rules.padding.mxu_padding import Wording, check_padding

_MOST_IMAGE_CHANNELS = 4
_FIXED_BY_DATA = "the data fixes so few channels"


def check(subject: Subject) -> Iterator[Problem]:
    return check_padding(subject, RULE.code, _word, convolutions=True)


def _word(cause: Cause) -> Wording:
    op, shape, _ = cause.worst.use
    if shape.taps > shape.batch and is_backward(op):
        # There the batch is contracted over, and the channels take the other two sides.
        what = f"a batch of {cause.size}" if cause.role == "k" else plural(cause.size, "channel")
        fixed = cause.size <= _MOST_IMAGE_CHANNELS and cause.role != "k"
        label = f"{op.inputs[0]} * {op.inputs[1]}"
        return Wording(f"convolution's weight gradient has {what}", label, _FIXED_BY_DATA if fixed else None)
    subject = {
        "m": f"convolution has a batch of {cause.size}",
        "k": f"convolution reads {plural(cause.size, 'channel')}{' a group' if shape.groups > 1 else ''}",
        "n": f"convolution writes {plural(cause.size, 'channel')}",
    }[cause.role]
    images, outputs = round(cause.worst.padded.m), round(cause.worst.padded.n)
    taps = math.ceil(shape.taps)
    contracted = round(cause.worst.padded.k * taps)
    label = f"{op.inputs[0]} * {op.inputs[1]} runs as [{images},{contracted}] @ [{contracted},{outputs}] a pixel"
    padded = None
    if cause.role == "k" and taps > 1:
        subject, padded = f"{subject} at {taps} taps, {cause.size * taps} in all", contracted
    if cause.size <= _MOST_IMAGE_CHANNELS and cause.role != "m" and shape.groups == 1:
        return Wording(subject, label, _FIXED_BY_DATA, padded_size=padded)
    batch = cause.filling_batch()
    advice = f"a batch of {batch} would fill the MXU in place of the channels" if batch else ""
    return Wording(subject, label, advice=advice, padded_size=padded)


RULE = Rule(
    "TPU102",
    "misaligned-convolution",
    "A convolution's channels or batch do not fill the MXU",
    check,
    thresholds=("padding-share",),
    fix="unsafe",
)
