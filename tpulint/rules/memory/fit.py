"""Whether a call fits in HBM. The rule, the report and the profile all give this one verdict."""

from typing import NamedTuple

from tpulint.cost.memory.optimizer import optimizer_bytes
from tpulint.cost.memory.rematerialisation import least_bytes
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import FitVerdict
from tpulint.ir.program import Tensor
from tpulint.rules.base import Subject
from tpulint.rules.memory.state import undonated_state

NEARLY_FULL = 0.9
"""Of HBM, however exact the figure, since the process holds other arrays too."""


class Fit(NamedTuple):
    verdict: FitVerdict
    timeline: Timeline
    """The one that was judged."""


def fit_of(subject: Subject) -> Fit:
    timeline, limit, margin = subject.timeline, subject.chip.usable_hbm_bytes, subject.thresholds.memory_margin
    moments = optimizer_bytes(subject.program, subject.chip)
    if (compiled := subject.compiled) and compiled.peak_bytes is not None:
        has_room = compiled.peak_bytes + moments < NEARLY_FULL * limit
        return Fit("does not fit" if compiled.refusal else "fits" if has_room else "tight", compiled.timeline)

    def is_sure(timeline: Timeline) -> bool:
        peak, temporaries = timeline.memory.peak_bytes + moments, timeline.memory.by_role().get("temporary", 0)
        return peak < NEARLY_FULL * limit and peak + margin * temporaries <= limit

    if not is_sure(timeline) and not timeline.program.jitted and (state := undonated_state(timeline)):
        # Whoever jits the function may yet donate its state.
        timeline = state.if_donated
    if is_sure(timeline):
        return Fit("fits", timeline)
    use = timeline.memory
    is_refused = use.peak_bytes > limit and least_bytes(use, timeline.schedule, timeline.chip, margin) > limit
    return Fit("does not fit" if is_refused else "tight", timeline)


def guess_behind(subject: Subject, fit: Fit) -> str:
    """What was guessed about the sharding of a call that does not fit, if another sharding might."""
    timeline, sharding, devices = fit.timeline, subject.program.sharding, subject.chip.devices
    if not sharding:
        guess = "it runs on one device" * (devices > 1 and subject.trace.origin != "observed")
    elif sharding.is_assumed:
        guess = "it is data-parallel"
    else:
        guess, devices = (
            f"{sharding.guessed[0]} is sharded as tpulint guessed" if sharding.guessed else "",
            sharding.devices,
        )
    is_spread = bool(sharding and sharding.is_assumed and sharding.batch and sharding.batch.ways == devices)

    def share(tensor: Tensor) -> float:
        return 1 if is_spread and sharding and tensor.id not in sharding.replicated else 1 / devices

    margin, limit = subject.thresholds.memory_margin, subject.chip.usable_hbm_bytes
    return (
        guess
        if guess and least_bytes(timeline.memory, timeline.schedule, timeline.chip, margin, share) <= limit
        else ""
    )
