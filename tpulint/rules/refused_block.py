from collections import defaultdict
from collections.abc import Iterator

from tpulint.cost.chips import LANES, Chip
from tpulint.cost.kinds import every_op
from tpulint.cost.pallas_blocks import MOST_BUFFERS, SUBLANES, RefusedBlock, least_vector_block, refused_blocks
from tpulint.cost.pallas_kernel import PallasKernel, kernel_of
from tpulint.cost.pallas_layout import block_of
from tpulint.cost.sites import frame_of
from tpulint.findings import Finding
from tpulint.graph import Frame, Op
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.kernel_places import related_lines


def check(subject: Subject) -> Iterator[Finding]:
    if not subject.trace.program:
        return
    faults = (
        (op, kernel, refused)
        for op in every_op(subject.trace.program.body)
        if (kernel := kernel_of(op)) and (refused := list(refused_blocks(op, kernel, subject.chip)))
    )
    for (call, kernel, refused), *repeats in subject.by_line(RULE.code, faults, lambda fault: fault[0]):
        window = refused[0].window
        message, advice = _explained(refused[0], call, kernel, subject.chip)
        specs: dict[Frame | None, list[str]] = defaultdict(list)
        for each in refused:
            specs[each.window.written_at].append(each.window.name)
        yield RULE.finding(
            subject,
            frame_of(call),
            *unless_guessed(subject, "error", message),
            advice,
            occurrences=1 + len(repeats),
            label=f"{window.name} of {kernel.name} is {window.array(call)}",
            detail="the call will not compile for a TPU, though it runs with `interpret=True`",
            cost={
                "reason": refused[0].reason,
                "block": list(window.block),
                "shape": list(window.array(call).shape),
                "operands": [each.window.name for each in refused],
            },
            related=related_lines(
                subject, call, ((at, f"the block of {', '.join(names)}") for at, names in specs.items())
            ),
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
