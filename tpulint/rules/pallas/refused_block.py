from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.cost.layout.pallas import block_of
from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.frames import frame_of
from tpulint.ir.pallas import PallasKernel, Window, kernel_of
from tpulint.ir.program import Frame, Op
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.compiler_refusals import overruled
from tpulint.rules.pallas.kernel_places import related_lines

SUBLANES = 8
"""Pallas asks for this on every chip and for every dtype."""
MOST_BUFFERS = 2


class RefusedBlock(NamedTuple):
    window: Window
    reason: Literal["tile", "vector", "scalar", "window in HBM", "buffers"]
    nearest: tuple[int | None, ...] = ()
    """The smallest block that covers it and is allowed."""


def refused_blocks(call: Op, kernel: PallasKernel, chip: Chip) -> Iterator[RefusedBlock]:
    return filter(None, (_refusal(window, call, kernel, chip) for window in kernel.windows if window.space != "other"))


def _refusal(window: Window, call: Op, kernel: PallasKernel, chip: Chip) -> RefusedBlock | None:
    array = window.array(call)._replace(shape=window.whole)
    if array.dtype == "key":
        return None
    if not array.shape:
        return RefusedBlock(window, "scalar") if kernel.grid or window.space != "smem" else None
    if window.space == "hbm" and not window.is_whole:
        return RefusedBlock(window, "window in HBM")
    if window.space != "hbm" and (window.buffers or 0) > MOST_BUFFERS:
        return RefusedBlock(window, "buffers")
    if len(array.shape) == 1:
        size = _vector_block(window.shape[0], array.shape[0], block_of(window, call).bits, chip)
        return RefusedBlock(window, "vector", (size,)) if size != window.shape[0] else None
    tile = [
        size if size == whole or size % multiple == 0 else min(round_up(size, multiple), whole)
        for size, whole, multiple in zip(window.shape[-2:], array.shape[-2:], (SUBLANES, LANES))
    ]
    return RefusedBlock(window, "tile", (*window.block[:-2], *tile)) if tuple(tile) != window.shape[-2:] else None


def least_vector_block(bits: int) -> int:
    return LANES * max(1, 32 // bits)


def _vector_block(size: int, whole: int, bits: int, chip: Chip) -> int:
    """The whole vector, a multiple of a full tile, or a power of two that fills the lanes."""
    allowed = min(round_up(size, chip.sublanes * LANES), max(least_vector_block(bits), 1 << (size - 1).bit_length()))
    return size if size in (whole, allowed) else min(allowed, whole)


def check(subject: Subject) -> list[Problem]:
    remedy = "change the kernel's block shapes, dtypes or ops to suit the TPU"
    return overruled(_foreseen(subject), subject, RULE.code, "kernel", remedy)


def _foreseen(subject: Subject) -> Iterator[Problem]:
    faults = (
        (op, kernel, refused)
        for op in every_op(subject.program.body)
        if (kernel := kernel_of(op)) and (refused := list(refused_blocks(op, kernel, subject.chip)))
    )
    for (call, kernel, refused), *repeats in subject.by_line(RULE.code, faults, lambda fault: fault[0]):
        window = refused[0].window
        message, advice = _explained(refused[0], call, kernel, subject.chip)
        specs: dict[Frame | None, list[str]] = defaultdict(list)
        for each in refused:
            specs[each.window.written_at].append(each.window.name)
        yield Problem(
            frame_of(call),
            message,
            advice,
            Refusal(),
            occurrences=1 + len(repeats),
            label=f"{window.name} of {kernel.name} is {window.array(call)}",
            detail="the call will not compile for a TPU, though it runs with `interpret=True`",
            cost={
                "reason": refused[0].reason,
                "block": list(window.block),
                "shape": list(window.array(call).shape),
                "operands": [each.window.name for each in refused],
            },
            related=related_lines(call, ((at, f"the block of {', '.join(names)}") for at, names in specs.items())),
        )


def _explained(refused: RefusedBlock, call: Op, kernel: PallasKernel, chip: Chip) -> tuple[str, str]:
    window, array = refused.window, refused.window.array(call)
    match refused.reason:
        case "scalar":
            return "a TPU refuses a block of rank 0", "give it the shape (1,), and `memory_space=pltpu.SMEM`"
        case "window in HBM":
            advice = "leave out its block shape and index map, and copy the parts with `pltpu.make_async_copy`"
            return f"an operand that stays in HBM cannot be cut into blocks of {window.block}", advice
        case "buffers":
            advice = f"ask for at most {MOST_BUFFERS}, or pipeline inside the kernel with `pltpu.emit_pipeline`"
            return f"`pallas_call` cannot give a block {window.buffers} buffers", advice
        case "vector":
            least = least_vector_block(block_of(window, call).bits)
            rule = f"a multiple of {chip.sublanes * LANES}, a power of two from {least}, or the whole vector"
            return f"a TPU refuses the block shape {window.block}: it must be {rule}", f"use {refused.nearest}"
    rule = f"its last two sizes must be multiples of {SUBLANES} and {LANES}, or equal the array's"
    advice = f"use {refused.nearest}, and change the grid to match"
    if window.shape[-2] == 1 != array.shape[-2]:
        spare_axis = "give the array an axis of 1 before its last"
        advice = f"{advice}; to take one row at a time, {spare_axis}"
        if kernel.vmapped_axes and window.block[-2] is None:
            advice = f"`vmap` adds its axis to the block, so {spare_axis}"
    return f"a TPU refuses the block shape {window.block}: {rule}", advice


RULE = Rule("TPU801", "refused-block", "A Pallas kernel has a block shape that a TPU refuses", check)
