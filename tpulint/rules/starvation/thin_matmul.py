import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.base.units import plural
from tpulint.cost.lowering.work import Array
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.mxu import peak_rate
from tpulint.cost.timing.schedule import Slot
from tpulint.cost.waste import Waste, by_line, total
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward
from tpulint.ir.program import Input, Tensor
from tpulint.rules.base import EXAMPLE_BATCH, Rule, Subject
from tpulint.rules.starvation.step_share import LISTED_FROM, Wording, line_problem, long_enough, other_lines

_LEAST_SHARE = 0.5
_NOTE_UNDER = 0.5
"""Of the ridge."""


class ThinMatmul(NamedTuple):
    waste: Waste
    """The time in which the MXU waits for the weights."""
    rows: int
    rows_for_ridge: int
    intensity: float
    ridge: float


def thin_matmuls(timeline: Timeline) -> Iterator[ThinMatmul]:
    """Those that more rows would bring to the ridge. No batch helps a narrow layer, or attention over a cache."""
    chip = timeline.chip
    for slot, kernel, times in timeline.slots():
        if slot.op.primitive != "dot_general" or kernel.bound != "memory":
            continue
        shape, (lhs, rhs) = matmul_of(slot.op), slot.op.inputs
        rows, weights, data = (shape.m, rhs, lhs) if shape.m <= shape.n else (shape.n, lhs, rhs)
        if shape.batch > 1 or not shape.on_mxu or not _is_weight(slot, weights.size, weights is rhs, timeline):
            continue
        ridge = peak_rate(slot.op, chip) / chip.hbm_rate
        bytes_per_row = (data.data_bytes + slot.op.outputs[0].data_bytes) / rows
        # A cache that the same kernel reads grows with the batch too.
        cached = sum(size for array, size in slot.group.reads.items() if _is_cache(array, data, timeline))
        bytes_per_row = bytes_per_row * (not chip.holds_weights) + cached / rows
        spare, fixed = 2 * weights.size - ridge * bytes_per_row, kernel.hbm_bytes - bytes_per_row * rows
        if spare > 0 and (needed := round_up(math.ceil(ridge * fixed / spare), chip.sublanes)) > rows:
            waits = kernel.memory_seconds - kernel.useful_seconds
            waste = Waste(slot.op, waits * times, kernel.hbm_bytes * times, times, "", (kernel,))
            yield ThinMatmul(waste, rows, needed, kernel.flops / kernel.hbm_bytes, ridge)


def _is_weight(slot: Slot, size: int, is_on_the_right: bool, timeline: Timeline) -> bool:
    """Where nothing says which arguments are weights, `x @ w` is the convention."""
    stored = [array.tensor for array in slot.group.reads if not array.maker and array.tensor.size >= size]
    arguments = timeline.program.arguments
    if timeline.program.knows_weights:
        return any(arguments.get(tensor.id, Input("", is_weight=True)).is_weight for tensor in stored)
    return bool(stored) and is_on_the_right


def _is_cache(array: Array, data: Tensor, timeline: Timeline) -> bool:
    """Far more than the matmul's own rows, and no weight."""
    argument = timeline.program.arguments.get(array.tensor.id, Input("", is_weight=True))
    is_state = array.maker.role == "update" if array.maker else not argument.is_weight
    return is_state and timeline.program.knows_weights and array.tensor.size > 8 * data.size


def _fits(growth: float, timeline: Timeline) -> bool:
    """Whether the arguments would, with a batch so many times as large. An optimizer's state does not grow."""
    program = timeline.program
    given = [(tensor, program.arguments.get(tensor.id)) for tensor in program.body.inputs]
    data = sum(tensor.data_bytes for tensor, argument in given if argument and not argument.is_weight)
    added = (growth - 1) * data * program.knows_weights
    return timeline.memory.peak_bytes + added <= timeline.chip.usable_hbm_bytes or any(
        is_backward(op) for op, _ in timeline.ops()
    )


def check(subject: Subject) -> Iterator[Problem]:
    """One batch size is the cause for all the layers."""
    timeline, skip, limit = subject.timeline, subject.silenced(RULE.code), subject.thresholds.ridge_share
    if any("batch" in guess for guess in subject.trace.guessed):
        return
    thin = [m for m in thin_matmuls(timeline) if m.intensity < max(limit, _NOTE_UNDER) * m.ridge]
    thin = [matmul for matmul in thin if matmul.waste.seconds > 0 and not skip(matmul.waste.op)]
    wastes = [matmul.waste for matmul in thin]
    if not thin or (whole := total(wastes, timeline)).share < _LEAST_SHARE * LISTED_FROM:
        return
    worst = thin[wastes.index(whole.worst)]
    if subject.trace.origin == "discovered":
        caveat = EXAMPLE_BATCH
    elif whole.share < _LEAST_SHARE:
        caveat = "most of the step is other work, which a larger batch would add to"
    elif not _fits(worst.rows_for_ridge / worst.rows, timeline):
        caveat = "the cache of so large a batch would not fit in HBM"
    else:
        caveat = f"it is over {limit:g} of the ridge" if worst.intensity >= limit * worst.ridge else ""
    lhs, rhs = worst.waste.op.inputs
    wording = Wording(
        f"a matmul of {plural(worst.rows, 'row')} waits for its weights: {worst.intensity:.3g} FLOPs per byte, "
        f"against {subject.chip.name}'s ridge of {worst.ridge:.0f}",
        f"a batch of {worst.rows_for_ridge:,} rows would reach the ridge, in little more time",
        f"{lhs} @ {rhs}",
        caveat,
    )
    figures = {"rows": worst.rows, "rows_for_ridge": worst.rows_for_ridge, "intensity": worst.intensity}
    problem = line_problem(subject, whole, wording, TimeSpent(whole.seconds), ridge=worst.ridge, **figures)
    yield replace(problem, related=other_lines(by_line(wastes, timeline, skip), whole), measures=[long_enough(whole)])


RULE = Rule(
    "TPU309",
    "thin-matmul",
    "Matmuls have too few rows to pay for reading their weights",
    check,
    thresholds=("ridge-share", "step-microseconds"),
)
