from collections.abc import Iterator
from dataclasses import replace

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.vector import is_threefry, vector_slots
from tpulint.cost.waste import Waste, by_line, total
from tpulint.cost.what_if import reprice
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.primitives import has_trait
from tpulint.ir.program import Op, Tensor
from tpulint.ir.traversal import readers_in
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, other_lines

_MAKES_UNIFORM = {
    "add",
    "bitcast_convert_type",
    "convert_element_type",
    "max",
    "mul",
    "or",
    "shift_right_logical",
    "sub",
}


def threefry_masks(timeline: Timeline) -> Iterator[Waste]:
    """The time by which drawing them outlasts everything else in their kernels."""
    for schedule, times in timeline.runs:
        kernels = [slot.kernel for slot in schedule.slots if slot.kernel and any(map(is_threefry, slot.kernel.ops))]
        readers = readers_in(schedule.block) if kernels else {}
        for kernel in kernels:
            draws = [op for op in kernel.ops if is_threefry(op) and _is_compared(op.outputs[0], readers)]
            if draws:
                rest = kernel.vector_seconds - sum(map(vector_slots, draws)) / timeline.chip.vector_rate
                saved = kernel.vector_seconds - max(rest, kernel.mxu_seconds, kernel.memory_seconds)
                yield Waste(max(draws, key=vector_slots), saved * times, 0, len(draws) * times, "", (kernel,))


def _is_compared(bits: Tensor, readers: dict[int, list[Op]], steps: int = 12) -> bool:
    """Whether the bits become uniform numbers, and those a mask."""
    return steps > 0 and any(
        has_trait(op, "comparison")
        or (op.primitive in _MAKES_UNIFORM and _is_compared(op.outputs[0], readers, steps - 1))
        for op in readers.get(bits.id, ())
    )


def check(subject: Subject) -> Iterator[Problem]:
    """One generator draws all the masks, so they are one problem."""
    timeline, skip = subject.timeline, subject.silenced(RULE.code)
    masks = [mask for mask in threefry_masks(timeline) if mask.seconds > 0 and not skip(mask.op)]
    if not masks or not timeline.matmuls:
        return
    whole, lines = total(masks, timeline), {mask.op.frames for mask in masks}
    wording = Wording(
        "drawing a mask with threefry, on the vector unit, holds up the matmuls",
        'use the hardware\'s generator: jax.random.key(seed, impl="rbg"), or set jax_default_prng_impl to rbg',
        f"draws bool[{','.join(map(str, whole.worst.op.outputs[0].shape))}]",
    )

    def with_rbg(op: Op) -> Op:
        return op._replace(params={**op.params, "generator": "rbg"}) if op.frames in lines and is_threefry(op) else op

    # Its bits pass through HBM, which takes back part of the gain.
    is_worth_pricing = whole.share >= subject.thresholds.saving_share
    saved = min(whole.seconds, reprice(timeline, change=with_rbg).seconds) if is_worth_pricing else whole.seconds
    problem = line_problem(subject, whole, wording, Saves(saved))
    if subject.program.is_keras:
        remedy = "use dropout in fewer layers, or on smaller arrays"
        problem = replace(problem, remedy=remedy, caveat="Keras's seeds fit no other generator")
    yield replace(problem, related=other_lines(by_line(masks, timeline, skip), whole))


RULE = Rule(
    "TPU308",
    "threefry-mask",
    "A dropout mask from the default generator holds up a matmul",
    check,
    thresholds=THRESHOLDS,
)
