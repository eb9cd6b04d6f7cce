"""Finds the operands that a Pallas kernel's layout pads, and what that costs."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.chips import LANES
from tpulint.cost.estimate import Estimate
from tpulint.cost.layout import hbm_bytes
from tpulint.cost.mxu import matmul_of
from tpulint.cost.pallas_kernel import PallasKernel, Window
from tpulint.cost.pallas_layout import moved_bytes, pinned_bytes, pinned_windows
from tpulint.graph import Op, Tensor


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
        return any(op.primitive in ("exp", "exp2") for op, _ in self.kernel.work)

    @property
    def wasted_bytes(self) -> int:
        return sum(operand.wasted_bytes for operand in self.operands)


def padded_kernels(estimate: Estimate, least_growth: float) -> Iterator[PaddedKernel]:
    chip = estimate.chip
    copies: Counter[int] = Counter()
    copied_bytes: Counter[int] = Counter()
    for priced, times in estimate.kernels():
        if priced.kind == "copy":
            copies[id(priced.root)] += 1
            copied_bytes[id(priced.root)] += priced.hbm_bytes * times
    for call, kernel, times in estimate.pallas_calls:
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
