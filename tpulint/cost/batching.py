"""Finds work that comes in too small a batch: matmuls that wait for their weights, and like ops run one by one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.estimate import Estimate
from tpulint.cost.kernels import START_UP_SECONDS, Kernel
from tpulint.cost.layout import round_up
from tpulint.cost.mxu import matmul_of, peak_rate
from tpulint.cost.plan import Step
from tpulint.cost.waste import Waste
from tpulint.graph import Block, Input

_LIST_ITEM = re.compile(r"(.+)(\.\d+|\[\d+\])")
_LONGEST_SMALL = 8 * START_UP_SECONDS


class ThinMatmul(NamedTuple):
    waste: Waste
    """The time in which the MXU waits for the weights."""
    rows: int
    rows_for_ridge: int
    intensity: float
    ridge: float


def thin_matmuls(estimate: Estimate) -> Iterator[ThinMatmul]:
    """Those that more rows would bring to the ridge. No batch helps a narrow layer, or attention over a cache."""
    chip = estimate.chip
    for plan, times in estimate.runs:
        for step in plan.steps:
            kernel = step.kernel
            if not kernel or step.op.primitive != "dot_general" or kernel.bound != "memory":
                continue
            shape, (lhs, rhs) = matmul_of(step.op), step.op.inputs
            rows, weights, data = (shape.m, rhs, lhs) if shape.m <= shape.n else (shape.n, lhs, rhs)
            if shape.batch > 1 or not shape.on_mxu or not _is_weight(step, weights.size, weights is rhs, estimate):
                continue
            ridge = peak_rate(step.op, chip) / chip.hbm_rate
            bytes_per_row = (data.data_bytes + step.op.outputs[0].data_bytes) / rows
            spare = 2 * weights.size - ridge * bytes_per_row * (not chip.holds_weights)
            fixed = kernel.hbm_bytes - bytes_per_row * rows * (not chip.holds_weights)
            if spare > 0 and (needed := round_up(math.ceil(ridge * fixed / spare), chip.sublanes)) > rows:
                waits = kernel.memory_seconds - kernel.useful_seconds
                waste = Waste(step.op, waits * times, kernel.hbm_bytes * times, times)
                yield ThinMatmul(waste, rows, needed, kernel.flops / kernel.hbm_bytes, ridge)


def _is_weight(step: Step, size: int, is_on_the_right: bool, estimate: Estimate) -> bool:
    """Where nothing says which arguments are weights, `x @ w` is the convention."""
    stored = [array.tensor for array in step.group.reads if not array.maker and array.tensor.size >= size]
    arguments = estimate.program.arguments
    if any(argument.is_weight for argument in arguments.values()):
        return any(arguments.get(tensor.id, Input("", is_weight=True)).is_weight for tensor in stored)
    return bool(stored) and is_on_the_right


class LikeOps(NamedTuple):
    waste: Waste
    """The start-ups that one batched op would save."""
    length: int
    source: str
    """The list that they read, if it is an argument."""
    in_turn: bool
    """Each needs the result of the last."""


def like_ops(estimate: Estimate) -> Iterator[LikeOps]:
    """Small kernels from one place, with the same shapes. A network's layers and its optimizer are not such a list."""
    arguments = estimate.program.arguments
    for plan, times in estimate.runs:
        alike: dict[object, list[tuple[Kernel, list[Input]]]] = defaultdict(list)
        for step in plan.steps:
            kernel, op = step.kernel, step.op
            if kernel and kernel.seconds <= _LONGEST_SMALL and op.frames and op.outputs and op.outputs[0].size > 1:
                read = [arguments[a.tensor.id] for a in step.group.reads if a.tensor.id in arguments and not a.maker]
                alike[op.frames, op.primitive, tuple(tensor.shape for tensor in op.inputs)].append((kernel, read))
        groups = [group for group in alike.values() if len(group) > 1]
        depths = _depths(plan.block) if groups else {}
        for group in groups:
            own = set.union(*(set(read) for _, read in group)) - set.intersection(*(set(read) for _, read in group))
            if any(argument.is_weight for argument in own):
                continue
            lists = sorted(item[1] for argument in own if (item := _LIST_ITEM.fullmatch(argument.name)))
            levels = len({depths[kernel.root.outputs[0].id] for kernel, _ in group})
            in_turn = levels > len(group) // 2
            if len(lists) >= len(group) or not in_turn:
                saved = sum(kernel.start_up_seconds for kernel, _ in group[1 if in_turn else levels :])
                waste = Waste(group[0][0].root, saved * times, 0, len(group) * times)
                yield LikeOps(waste, len(group), lists[len(lists) // 2] if lists else "", in_turn)


def _depths(block: Block) -> dict[int, int]:
    """By tensor id. Ops at one depth cannot depend on each other."""
    depths: dict[int, int] = {}
    for op in block.ops:
        depth = 1 + max((depths.get(tensor.id, 0) for tensor in op.inputs), default=0)
        depths.update((tensor.id, depth) for tensor in op.outputs)
    return depths
