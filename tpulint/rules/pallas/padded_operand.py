from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.base.units import duration, memory, percent
from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.cost.layout.pallas import moved_bytes, pinned_bytes, pinned_windows
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.hardware.chips import LANES
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.matmul import matmul_of
from tpulint.ir.pallas import PallasKernel, Window
from tpulint.ir.primitives import has_trait
from tpulint.ir.program import Op, Tensor
from tpulint.rules.base import Rule, Subject
from tpulint.rules.pallas.kernel_places import related_lines

_LEAST_GROWTH = 1.25
_LISTED_FROM = 1 / 8
_REUSE_THAT_PAYS = 32
"""FLOPs for each byte. Fused attention saves far more traffic than heads of half the lanes cost it."""


class PaddedOperand(NamedTuple):
    window: Window
    tensor: Tensor
    stored_bytes: int
    free_bytes: int
    """In the layout that XLA would choose."""

    @property
    def wasted_bytes(self) -> int:
        return self.stored_bytes - self.tensor.data_bytes

    @property
    def growth(self) -> float:
        return self.stored_bytes / self.free_bytes

    @property
    def pads_lanes(self) -> bool:
        """As opposed to the sublanes alone."""
        return self.tensor.shape[-1] % LANES > 0


class PaddedKernel(NamedTuple):
    call: Op
    kernel: PallasKernel
    times: int
    operands: tuple[PaddedOperand, ...]
    """Most padding first. One that is updated in place is here once."""
    copies: int
    """Into and out of the kernel's layout, in one call."""
    seconds: float
    """Of the copies, and of moving the padding, over all its calls."""
    reuse: float
    """The kernel's FLOPs for each byte of its operands."""

    @property
    def has_softmax(self) -> bool:
        return any(has_trait(op, "exponential") for op, _ in self.kernel.work)

    @property
    def wasted_bytes(self) -> int:
        return sum(operand.wasted_bytes for operand in self.operands)


def padded_kernels(timeline: Timeline, least_growth: float) -> Iterator[PaddedKernel]:
    chip = timeline.chip
    copies: Counter[int] = Counter()
    copied_bytes: Counter[int] = Counter()
    for priced, times in timeline.kernels():
        if priced.kind == "copy":
            copies[id(priced.root)] += 1
            copied_bytes[id(priced.root)] += priced.hbm_bytes * times
    for call, kernel, times in timeline.pallas_calls:
        sized = (
            PaddedOperand(window, array, pinned_bytes(array, chip), hbm_bytes(array, chip))
            for window in pinned_windows(kernel)
            if (array := window.array(call)).data_bytes
        )
        if not (padded := [operand for operand in sized if operand.growth >= least_growth]):
            continue
        moved = sum(moved_bytes(operand.window, call, chip) * (1 - 1 / operand.growth) for operand in padded)
        in_place = {len(call.inputs) + result for _, result in kernel.aliases}
        distinct = {o.tensor.id: o for o in reversed(padded) if o.window.operand not in in_place}
        flops = sum(matmul_of(op).flops * runs for op, runs in kernel.matmuls)
        yield PaddedKernel(
            call,
            kernel,
            times,
            tuple(sorted(distinct.values() or padded, key=lambda o: (-o.wasted_bytes, o.window.operand))),
            copies[id(call)],
            (copied_bytes[id(call)] + moved * times) / chip.hbm_rate,
            flops / sum(tensor.data_bytes for tensor in call.inputs + call.outputs),
        )


def check(subject: Subject) -> Iterator[Problem]:
    timeline, least = subject.timeline, subject.thresholds.kernel_padding_mib * 2**20 * _LISTED_FROM
    found = (
        padded
        for padded in padded_kernels(timeline, _LEAST_GROWTH)
        if padded.wasted_bytes >= least and not _pays_for_itself(padded)
    )
    compiled = subject.compiled if subject.compiled and subject.compiled.executable else None
    if compiled:
        pinning = {line_of(array.op) for array in compiled.padded if array.pinned}
        found = (padded for padded in found if line_of(padded.call) in pinning)
    for calls in subject.by_line(RULE.code, found, lambda padded: padded.call):
        padded = max(calls, key=lambda each: each.wasted_bytes)
        worst, seconds = padded.operands[0], sum(each.seconds for each in calls)
        share = min(1.0, seconds / timeline.seconds)
        fits_in_vmem = sum(each.stored_bytes for each in padded.operands) <= subject.chip.spare_vmem_bytes
        wasted_mib = padded.wasted_bytes / 2**20
        sizes = f"takes {memory(worst.stored_bytes)} for {memory(worst.tensor.data_bytes)} of data"
        copies = "the copies into and out of that layout, and moving the padding," if padded.copies else "moving it"
        yield Problem(
            frame_of(padded.call),
            f"{worst.tensor} {sizes}, in the layout that a kernel pins",
            _advice(worst),
            Saves(seconds, padded.wasted_bytes, "the compiler keeps arrays this small in VMEM" * fits_in_vmem),
            occurrences=sum(each.times for each in calls),
            label=f"{', '.join(operand.window.name for operand in padded.operands)} of {padded.kernel.name}",
            detail=f"{memory(padded.wasted_bytes)} of padding; {copies} take{'s' * (not padded.copies)} about "
            f"{duration(seconds)}, {percent(share)} of the estimated step",
            cost={
                "shape": list(worst.tensor.shape),
                "data_bytes": worst.tensor.data_bytes,
                "padded_bytes": worst.stored_bytes,
                "wasted_bytes": padded.wasted_bytes,
                "seconds": seconds,
                "step_share": share,
            },
            related=related_lines(padded.call, [(worst.window.written_at, f"the block of {worst.window.name}")]),
            kernels=timeline.time_in(k for k, _ in timeline.kernels() if line_of(k.root) == line_of(padded.call)),
            measures=[measure(kernel_padding_mib=wasted_mib), measure(step_share=share, memory_padding_mib=wasted_mib)],
            basis="compiler" if compiled else None,
        )


def _pays_for_itself(padded: PaddedKernel) -> bool:
    is_attention = padded.has_softmax and padded.reuse >= _REUSE_THAT_PAYS
    return is_attention and all(operand.growth <= 2 for operand in padded.operands)


def _advice(operand: PaddedOperand) -> str:
    *_, rows, lanes = operand.tensor.shape
    if not operand.pads_lanes:
        return f"a kernel keeps the last two axes in the tile, where {rows} rows pad: put a longer axis second to last"
    fold = f"fold {LANES // lanes} rows into each" if LANES % lanes == 0 and lanes > 1 else "merge it with another axis"
    return (
        f"a kernel keeps the last axis ({lanes}) in the {LANES} lanes: store the array with a long axis last, or {fold}"
    )


RULE = Rule(
    "TPU803",
    "padded-operand",
    "A Pallas kernel's layout pads one of its operands",
    check,
    thresholds=("kernel-padding-mib", "step-share", "memory-padding-mib"),
)
