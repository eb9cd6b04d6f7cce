"""Finds the compiled kernels that only move data, and the op that is to blame for each."""

from collections.abc import Iterable, Iterator

from tpulint.compiler.hlo import Instruction, Module
from tpulint.compiler.origins import Origins
from tpulint.cost.copies import how_copied
from tpulint.cost.waste import Waste
from tpulint.hardware.chips import Chip
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op
from tpulint.ir.rearrangements import rearranges

_MOVING = {"copy", "transpose", "reshape", "slice", "reverse", "pad", "concatenate", "dynamic-update-slice"}
_INCIDENTAL = {"parameter", "constant", "bitcast", "convert", "tuple", "get-tuple-element", "custom-call"}
_MERGING = {"maximum", "add", "or"}
"""The compiler joins arrays by padding each to the full size and merging them."""
_ARITHMETIC = ("add", "max", "or")


def kept_copies(module: Module, origins: Origins, estimated: Iterable[Waste], chip: Chip) -> Iterator[Waste]:
    """`how` is as in `cost/copies.py`, or `slice`, `pad`, `relayout` or `duplicate`.

    Their time is that of their bytes through HBM. The compiler rates a copy within VMEM as all but free.
    """
    foreseen = {waste.op.frames: waste for waste in sorted(estimated, key=lambda waste: waste.seconds)}
    for kernel, times in module.kernels:
        if not _only_moves(kernel) or not (size := _hbm_bytes(kernel)):
            continue
        op = origins.op_of(kernel)
        if _updates_in_place(kernel) and not (op and kind_of(op) == "concatenate"):
            continue
        seconds = size / chip.hbm_rate
        run = origins.rearrangement(kernel, op) if op else []
        # One rearrangement often takes several copies, which the compiler names after whatever is next to them.
        known = [foreseen[other.frames] for other in run if other.frames in foreseen]
        if known:
            own = [waste for waste in known if op and waste.op.frames == op.frames]
            match = max(own or known, key=lambda waste: waste.seconds)
            op, how = match.op, match.how
        else:
            op, how = _blamed(kernel, op, run)
        yield Waste(op, seconds * times, size * times, times, how)


def _only_moves(kernel: Instruction) -> bool:
    ops = [] if kernel.opcode.endswith("-start") else list(kernel.fused())
    opcodes = {op.opcode for op in ops}
    if kernel.primitive in ("slice", "rev") and {"convolution", "iota"} <= opcodes:
        # It picks lanes by multiplying with a matrix of zeros and ones.
        return True
    merges = _MERGING if sum(op.opcode == "pad" for op in ops) > 1 and kernel.primitive not in _ARITHMETIC else set()
    return bool(opcodes & _MOVING) and opcodes <= _MOVING | _INCIDENTAL | merges


def _updates_in_place(kernel: Instruction) -> bool:
    return any(op.opcode == "dynamic-update-slice" for op in kernel.fused())


def _hbm_bytes(kernel: Instruction) -> int:
    """A slice reads only what it keeps, and an update touches only what it changes."""
    reads = [buffer for operand in dict.fromkeys(kernel.operands) for buffer in operand.results if buffer.tensor.shape]
    writes = [buffer for buffer in kernel.results if buffer.tensor.shape]
    if not writes:
        return 0
    if _updates_in_place(kernel):
        reads = [buffer for buffer in reads if buffer.tensor.size < writes[0].tensor.size]
        written = sum(op.operands[1].results[0].bytes for op in kernel.fused() if op.opcode == "dynamic-update-slice")
        return written * writes[0].in_hbm + sum(buffer.bytes for buffer in reads if buffer.in_hbm)
    share = min(1.0, sum(each.tensor.size for each in writes) / (sum(each.tensor.size for each in reads) or 1))
    if any(op.opcode == "slice" and op.attribute(r"(\[\d+:\d+:\d+\])") for op in kernel.fused()):
        share = 1.0
    read = sum(buffer.bytes for buffer in reads if buffer.in_hbm)
    return int(read * share) + sum(buffer.bytes for buffer in writes if buffer.in_hbm)


def _blamed(kernel: Instruction, op: Op | None, run: list[Op]) -> tuple[Op, str]:
    """For a copy that the estimate did not foresee."""
    result = kernel.results[0]
    if op and rearranges(op) and kernel.opcode not in ("copy", "reshape", "transpose"):
        return op, how_copied(op)
    telling = [other for other in run if other.inputs[0].size == result.tensor.size or kind_of(other) == "concatenate"]
    turning = [other for other in telling if how_copied(other) in ("transpose", "strided")]
    if turning or telling:
        return (cause := (turning or telling)[0]), how_copied(cause)
    source = kernel.operands[0].results[0] if kernel.operands else result
    is_same = kernel.opcode == "copy" and (source.order, source.tile) == (result.order, result.tile)
    named = op or Op("copy", (), (), {})
    return named._replace(inputs=(source.tensor,), outputs=(result.tensor,)), "duplicate" if is_same else "relayout"
