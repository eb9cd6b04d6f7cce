"""Finds work on the vector unit that has a much cheaper form: whole sorts, and threefry masks."""

from collections.abc import Iterator

from tpulint.cost.estimate import Estimate
from tpulint.cost.vector import MOST_QUICK_K, is_threefry, sorted_length, sorting_slots, vector_slots
from tpulint.cost.waste import Waste, readers_in
from tpulint.graph import Op, Tensor

_LEAST_DISCARDED = 8
"""Times as many as are kept."""
_PASSES_ON = ("rev", "neg", "convert_element_type", "copy", "stop_gradient")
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


def needless_sorts(estimate: Estimate) -> Iterator[Waste]:
    """`how` is the k that `top_k` would need."""
    for plan, times in estimate.runs:
        sorts = [step.kernel for step in plan.steps if step.kernel and step.op.primitive == "sort"]
        readers = readers_in(plan.block) if sorts else {}
        results = {tensor.id for tensor in plan.block.outputs}
        for kernel in sorts:
            op = kernel.root
            depth = max(_depth_read(tensor, op.params["dimension"], readers, results) for tensor in op.outputs)
            if op.inputs[0].size and 0 < depth <= min(MOST_QUICK_K, sorted_length(op) // _LEAST_DISCARDED):
                kept = sorting_slots(op.inputs[0].size, depth) / vector_slots(op)
                yield Waste(op, kernel.seconds * (1 - kept) * times, kernel.hbm_bytes * times, times, str(depth))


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


def threefry_masks(estimate: Estimate) -> Iterator[Waste]:
    """The time by which drawing them outlasts everything else in their kernels."""
    for plan, times in estimate.runs:
        kernels = [step.kernel for step in plan.steps if step.kernel and any(map(is_threefry, step.kernel.ops))]
        readers = readers_in(plan.block) if kernels else {}
        for kernel in kernels:
            draws = [op for op in kernel.ops if is_threefry(op) and _is_compared(op.outputs[0], readers)]
            if draws:
                rest = kernel.vector_seconds - sum(map(vector_slots, draws)) / estimate.chip.vector_rate
                saved = kernel.vector_seconds - max(rest, kernel.mxu_seconds, kernel.memory_seconds)
                yield Waste(max(draws, key=vector_slots), saved * times, 0, len(draws) * times)


def _is_compared(bits: Tensor, readers: dict[int, list[Op]], steps: int = 12) -> bool:
    """Whether the bits become uniform numbers, and those a mask."""
    return steps > 0 and any(
        op.primitive in ("lt", "le", "gt", "ge")
        or (op.primitive in _MAKES_UNIFORM and _is_compared(op.outputs[0], readers, steps - 1))
        for op in readers.get(bits.id, ())
    )
