from collections.abc import Iterator

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.vector import is_threefry, vector_slots
from tpulint.cost.waste import Waste, by_line, total
from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Op, Tensor
from tpulint.ir.traversal import readers_in
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import Wording, is_notable, line_finding, with_lines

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
                yield Waste(max(draws, key=vector_slots), saved * times, 0, len(draws) * times)


def _is_compared(bits: Tensor, readers: dict[int, list[Op]], slots: int = 12) -> bool:
    """Whether the bits become uniform numbers, and those a mask."""
    return slots > 0 and any(
        op.primitive in ("lt", "le", "gt", "ge")
        or (op.primitive in _MAKES_UNIFORM and _is_compared(op.outputs[0], readers, slots - 1))
        for op in readers.get(bits.id, ())
    )


def check(subject: Subject) -> Iterator[Finding]:
    """One generator draws all the masks, so they are one finding."""
    timeline, skip, least_share = subject.timeline, subject.silenced(RULE.code), subject.thresholds.step_share
    if not timeline or not timeline.matmuls:
        return
    masks = [mask for mask in threefry_masks(timeline) if mask.seconds > 0 and not skip(mask.op)]
    if masks and is_notable(whole := total(masks, timeline), subject, least_share):
        shape = ",".join(map(str, whole.worst.op.outputs[0].shape))
        wording = Wording(
            "drawing a mask with threefry, on the vector unit, holds up the matmuls",
            'use the hardware\'s generator: jax.random.key(seed, impl="rbg"), or set jax_default_prng_impl to rbg',
            f"draws bool[{shape}]",
        )
        finding = line_finding(RULE, subject, whole, wording, least_share)
        yield with_lines(finding, subject, by_line(masks, timeline, skip))


RULE = Rule("TPU308", "threefry-mask", "A dropout mask from the default generator holds up a matmul", check)
