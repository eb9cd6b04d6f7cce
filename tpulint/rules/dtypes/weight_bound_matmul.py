from collections.abc import Callable, Iterator
from typing import NamedTuple

from tpulint.base.units import memory, percent, plural
from tpulint.cost.timeline import Timeline
from tpulint.cost.what_if import Repricing, costliest_lines, reprice
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.hardware.chips import Chip
from tpulint.ir.control_flow import passed_in
from tpulint.ir.frames import frame_of
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import has_trait, is_backward, kind_of
from tpulint.ir.program import Op, Program, Tensor
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtypes.dtype_cost import described, figures, operands

_WIDE = ("bf16", "f16", "f32")


class WeightBound(NamedTuple):
    lines: list[Op]
    occurrences: int
    dtype: str
    weight_bytes: int
    """That one call reads."""
    saving: Repricing


def weight_bound(timeline: Timeline, skip: Callable[[Op], bool], least_share: float = 0) -> WeightBound | None:
    """None for a training step, whose weights must stay wide, and where the saving cannot reach that share."""
    if any(is_backward(op) for op, _ in timeline.ops()):
        return None
    knows_weights = timeline.program.knows_weights
    paths = _weight_paths(timeline.program, knows_weights)
    found: list[tuple[Op, tuple[Tensor, ...], int]] = []
    for kernel, times in timeline.kernels():
        if kernel.bound != "memory":
            continue
        for op in (op for op in kernel.ops if kind_of(op) == "matmul" and not skip(op)):
            small, large = sorted(op.inputs[:2], key=lambda tensor: tensor.size)
            # With no name to go by, a weight is what stands in the place of `w` in `x @ w`.
            in_place = knows_weights or (large is op.inputs[1] and matmul_of(op).batch == 1)
            if in_place and large.id in paths and large.size > small.size + op.outputs[0].size:
                found.append((op, paths[large.id], times))
    ops = {id(op) for op, _, _ in found}
    at_stake = sum(k.seconds * times for k, times in timeline.kernels() if any(id(op) in ops for op in k.ops))
    if not found or at_stake < least_share * timeline.seconds:
        return None
    reads = [(op, path[-1].size * path[0].bits // 8 * times) for op, path, times in found]
    lines = costliest_lines(reads)
    dtype = next(path[0].dtype for op, path, _ in found if op is lines[0])
    narrowed = reprice(timeline, {tensor.id: "i8" for _, path, _ in found for tensor in path})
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
        if has_trait(op, "keeps values"):
            steps = [(op.inputs[0], output) for output in op.outputs if output.dtype in _WIDE]
        for before, after in steps:
            if before.id in paths:
                paths[after.id] = (*paths[before.id], after)
    return paths


def check(subject: Subject) -> Iterator[Problem]:
    timeline, limits = subject.timeline, subject.thresholds
    # A guessed batch would decide the answer.
    if subject.trace.guessed or timeline.seconds < limits.dtype_microseconds * 1e-6:
        return
    found = weight_bound(timeline, subject.silenced(RULE.code), limits.weight_share)
    if not found or found.saving.time_share < limits.weight_share:
        return
    narrow = _narrow_dtypes(subject.chip)
    names = " or ".join(narrow)
    worst, *others = found.lines
    first_step = "; bf16 weights would get two thirds of that" if found.dtype == "f32" else ""
    how = "`model.quantize('int8')`" if subject.program.is_keras else "`(x @ w.astype(x.dtype)) * scale`"
    yield Problem(
        frame_of(worst),
        f"the MXU waits for {found.dtype} weights in {plural(found.occurrences, 'matmul')}; "
        f"{names} weights would save up to {percent(found.saving.time_share)} of the time on {subject.chip.name}",
        f"store them as {names} with a scale for each output channel, as in "
        f"{how}, and check the accuracy{first_step}; or raise the batch",
        Saves(found.saving.seconds),
        occurrences=found.occurrences,
        label=operands(worst),
        detail=f"each call reads {memory(found.weight_bytes)} of weights",
        cost={"weight_bytes": found.weight_bytes, "dtypes": narrow, **figures(found.saving)},
        related=described(others, operands),
        caveat="they cost accuracy",
    )


def _narrow_dtypes(chip: Chip) -> list[str]:
    """Those that its MXU multiplies. Any chip can widen int8 as it reads it."""
    return [name for name, rate in (("int8", chip.int8_flops), ("fp8", chip.fp8_flops)) if rate] or ["int8"]


RULE = Rule(
    "TPU406",
    "weight-bound-matmul",
    "int8 or fp8 weights would lift a matmul that waits for them",
    check,
    thresholds=("weight-share", "dtype-microseconds"),
    is_advice=True,
)
