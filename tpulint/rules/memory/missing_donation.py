import re
from collections.abc import Iterator

from tpulint.base.units import memory
from tpulint.cost.what_if import Repricing
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.rules.base import Rule, Subject
from tpulint.rules.frameworks import donation
from tpulint.rules.memory.state import undonated_state

_LISTED_FROM = 1 / 8
_UNNAMED = re.compile(r"argument ?\d+")
"""What the worker calls an argument that goes to `*args`."""


def check(subject: Subject) -> Iterator[Problem]:
    timeline, threshold = subject.timeline, subject.thresholds.donation_mib * 2**20
    state = undonated_state(timeline) if timeline.argument_bytes >= threshold * _LISTED_FROM else None
    if not state or not (donated := Repricing(timeline, state.if_donated)).peak_bytes:
        return
    size, before = sum(tensor.data_bytes for tensor in state.tensors), timeline.memory.peak_bytes
    after = before - donated.peak_bytes
    arguments = timeline.program.arguments
    paths = (arguments[tensor.id].name for tensor in state.tensors if tensor.id in arguments)
    names = list(dict.fromkeys(filter(None, (re.split(r"[.\[]", path)[0] for path in paths))))
    what = ", ".join(f"`{name}`" for name in names) or "state"
    has_names = names and not any(map(_UNNAMED.fullmatch, names))
    remedy = donation(timeline.program.jitted_by, names if has_names else ())
    yield Problem(
        None,
        f"the step replaces {what} but does not donate {'them' if len(names) > 1 else 'it'}, so HBM holds both",
        f"{remedy}, and do not use the old value after the call",
        Saves(donated.seconds, donated.peak_bytes),
        label=f"{memory(size)} of state",
        detail=f"the estimated peak would fall from {memory(before)} to {memory(after)}",
        cost={"state_bytes": size, "peak_bytes": before, "peak_bytes_if_donated": after, "arguments": names},
        kernels=donated.relieved(),
        caveat="" if timeline.program.jitted else "the jit that may donate it is not in sight",
        measures=[measure(_LISTED_FROM, donation_mib=size / 2**20)],
    )


RULE = Rule(
    "TPU502",
    "missing-donation",
    "State is replaced but not donated, so it is held twice",
    check,
    thresholds=("donation-mib",),
    fix="safe",
)
