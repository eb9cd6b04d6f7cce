"""Finds the matmuls that wait for their weights, and what 8-bit weights would save."""

from collections.abc import Callable
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.kinds import every_op, is_backward, kind_of
from tpulint.cost.mxu import matmul_of
from tpulint.cost.what_if import Saving, costliest_lines, passed_in, saving
from tpulint.graph import Op, Program, Tensor

_WIDE = ("bf16", "f16", "f32")
_KEEP_VALUES = ("convert_element_type", "reshape", "squeeze", "transpose", "slice", "dynamic_slice", "unstack", "copy")


class WeightBound(NamedTuple):
    lines: list[Op]
    occurrences: int
    dtype: str
    weight_bytes: int
    """That one call reads."""
    saving: Saving


def weight_bound(estimate: Estimate, skip: Callable[[Op], bool], least_share: float = 0) -> WeightBound | None:
    """None for a training step, whose weights must stay wide, and where the saving cannot reach that share."""
    if any(is_backward(op) for op, _ in estimate.ops()):
        return None
    knows_weights = any(argument.is_weight for argument in estimate.program.arguments.values())
    paths = _weight_paths(estimate.program, knows_weights)
    found: list[tuple[Op, tuple[Tensor, ...], int]] = []
    for kernel, times in estimate.kernels():
        if kernel.bound != "memory":
            continue
        for op in (op for op in kernel.ops if kind_of(op) == "matmul" and not skip(op)):
            small, large = sorted(op.inputs[:2], key=lambda tensor: tensor.size)
            # With no name to go by, a weight is what stands in the place of `w` in `x @ w`.
            in_place = knows_weights or (large is op.inputs[1] and matmul_of(op).batch == 1)
            if in_place and large.id in paths and large.size > small.size + op.outputs[0].size:
                found.append((op, paths[large.id], times))
    ops = {id(op) for op, _, _ in found}
    at_stake = sum(k.seconds * times for k, times in estimate.kernels() if any(id(op) in ops for op in k.ops))
    if not found or at_stake < least_share * estimate.seconds:
        return None
    reads = [(op, path[-1].size * path[0].bits // 8 * times) for op, path, times in found]
    lines = costliest_lines(reads)
    dtype = next(path[0].dtype for op, path, _ in found if op is lines[0])
    narrowed = saving(estimate, {tensor.id: "i8" for _, path, _ in found for tensor in path})
    return WeightBound(lines, sum(times for _, _, times in found), dtype, sum(size for _, size in reads), narrowed)


def _weight_paths(program: Program, knows_weights: bool) -> dict[int, tuple[Tensor, ...]]:
    """For each tensor that is a weight or a view of one, the tensors on the way from the argument."""
    paths: dict[int, tuple[Tensor, ...]] = {}
    for tensor in (*program.body.inputs, *program.constants):
        argument = program.arguments.get(tensor.id)
        if tensor.dtype in _WIDE and (argument is None or argument.is_weight or not knows_weights):
            paths[tensor.id] = (tensor,)
    for op in every_op(program.body):
        steps = [pair for body in op.bodies for pair in passed_in(op, body)]
        if op.primitive in _KEEP_VALUES:
            steps = [(op.inputs[0], output) for output in op.outputs if output.dtype in _WIDE]
        for before, after in steps:
            if before.id in paths:
                paths[after.id] = (*paths[before.id], after)
    return paths
