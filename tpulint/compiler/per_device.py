"""The collectives and the matmuls that one device runs, once the compiler has shared the program out."""

import re
from collections import Counter
from typing import NamedTuple

from tpulint.compiler.hlo import Instruction, Module
from tpulint.compiler.origins import Origins
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Frame, Tensor

_COLLECTIVE = re.compile(
    r"(all-reduce|all-gather|reduce-scatter|(?:ragged-)?all-to-all|collective-permute|collective-broadcast)(-start)?"
)


class Collective(NamedTuple):
    kind: str
    arrays: tuple[Tensor, ...]
    """As one device holds them at their largest: after a gather, and before a scatter."""
    frame: Frame | None

    @property
    def bytes(self) -> int:
        return sum(array.data_bytes for array in self.arrays)


class DeviceMatmul(NamedTuple):
    lhs: Tensor
    rhs: Tensor
    result: Tensor
    frame: Frame | None


def collectives(module: Module, origins: Origins) -> Counter[Collective]:
    """Each with how often one call runs it."""
    found = Counter[Collective]()
    channels = set()
    for kernel, times in module.kernels:
        for op in kernel.fused():
            if not (named := _COLLECTIVE.fullmatch(op.opcode)):
                continue
            # One that overlaps with other work is repeated in each fusion that it spans.
            if chain := op.attribute(r'chain_id="(\d+)"'):
                channel = chain, op.attribute(r"channel_id=(\d+)")
                if channel in channels:
                    continue
                channels.add(channel)
            kind = named[1]
            operands = [buffer for operand in op.operands for buffer in operand.results if buffer.tensor.bits]
            if kind == "all-reduce" and "all-reduce-scatter" in kernel.attribute(r"calls=%([\w.\-]+)"):
                kind = "reduce-scatter"
            gathered = op.results[len(operands) : 2 * len(operands)] if named[2] else op.results
            arrays = tuple(buffer.tensor for buffer in (gathered if kind == "all-gather" else operands))
            found[Collective(kind, arrays, _frame(op, kernel, origins))] += times
    return found


def matmuls(module: Module, origins: Origins) -> Counter[DeviceMatmul]:
    """The compiler runs every matmul on the MXU as a convolution."""
    found = Counter[DeviceMatmul]()
    for kernel, times in module.kernels:
        for op in kernel.fused():
            if op.opcode == "convolution":
                lhs, rhs, result = (each.results[0].tensor for each in (*op.operands[:2], op))
                found[DeviceMatmul(lhs, rhs, result, _frame(op, kernel, origins))] += times
    return found


def _frame(instruction: Instruction, kernel: Instruction, origins: Origins) -> Frame | None:
    return frame_of(origins.own_op(instruction) or origins.op_of(kernel))
