from collections.abc import Iterator

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.vector import MOST_QUICK_K, sorted_length, sorting_slots, vector_slots
from tpulint.cost.waste import LineWaste, Waste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Op, Tensor
from tpulint.ir.traversal import readers_in
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_LEAST_DISCARDED = 8
"""Times as many as are kept."""
_PASSES_ON = ("rev", "neg", "convert_element_type", "copy", "stop_gradient")


def needless_sorts(timeline: Timeline) -> Iterator[Waste]:
    """`how` is the k that `top_k` would need."""
    for schedule, times in timeline.runs:
        sorts = [slot.kernel for slot in schedule.slots if slot.kernel and slot.op.primitive == "sort"]
        readers = readers_in(schedule.block) if sorts else {}
        results = {tensor.id for tensor in schedule.block.outputs}
        for kernel in sorts:
            op = kernel.root
            depth = max(_depth_read(tensor, op.params["dimension"], readers, results) for tensor in op.outputs)
            if op.inputs[0].size and 0 < depth <= min(MOST_QUICK_K, sorted_length(op) // _LEAST_DISCARDED):
                kept = sorting_slots(op.inputs[0].size, depth) / vector_slots(op)
                yield Waste(
                    op, kernel.seconds * (1 - kept) * times, kernel.hbm_bytes * times, times, str(depth), (kernel,)
                )


def _depth_read(tensor: Tensor, axis: int, readers: dict[int, list[Op]], results: set[int]) -> int:
    """How far from the nearer end of the axis anything reads."""
    length = tensor.shape[axis]
    depths = [length * (tensor.id in results)]
    for op in readers.get(tensor.id, ()):
        out = op.outputs[0] if op.outputs else tensor
        if op.primitive == "slice" and out.shape[axis] < length:
            depths.append(min(op.params["limit_indices"][axis], length - op.params["start_indices"][axis]))
        elif op.primitive in (*_PASSES_ON, "slice", "dynamic_slice") and out.shape[axis] == length:
            depths.append(_depth_read(out, axis, readers, results))
        else:
            depths.append(length)
    return max(depths)


def check(subject: Subject) -> Iterator[Problem]:
    for line in worst_lines(needless_sorts(subject.timeline), subject, RULE.code):
        kernels = ((each.kernels[0], each) for each in line.wastes)
        # `top_k` still has to read the values.
        saved = (
            min(each.seconds, (kernel.seconds - kernel.memory_seconds / 2) * each.times) for kernel, each in kernels
        )
        yield line_problem(subject, line, _word(line), Saves(sum(saved)))


def _word(line: LineWaste) -> Wording:
    op, k = line.worst.op, line.worst.how
    # Negation wraps around for unsigned integers, and for the least signed one.
    flipped = "~x" if op.inputs[0].dtype[0] in "iu" else "-x"
    advice = "argmax or argmin" if k == "1" else f"jax.lax.top_k(x, {k}), or top_k({flipped}, {k}) for the smallest"
    return Wording(
        f"all {sorted_length(op):,} values are sorted, and no more than {k} from one end are read",
        f"use {advice}",
        f"sorts {op.inputs[0]}",
    )


RULE = Rule("TPU307", "full-sort", "A whole axis is sorted where top_k would do", check, thresholds=THRESHOLDS)
