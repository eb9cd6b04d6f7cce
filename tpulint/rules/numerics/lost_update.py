import math
from collections.abc import Iterator

from tpulint.base.units import percent, plural
from tpulint.cost.numerics.floats import exact_up_to, spacing
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Program, Tensor
from tpulint.ir.workload.flow import Flow
from tpulint.rules.base import Rule, Subject
from tpulint.rules.numerics.recurrences import Recurrence, recurrences

_MASTER_WEIGHTS = (
    "keep the weights in float32 and cast them where they are used (in Flax, `param_dtype=jnp.float32` with "
    "`dtype=jnp.bfloat16`), or round stochastically"
)


def check(subject: Subject) -> Iterator[Problem]:
    found = recurrences(subject.program, subject.rounding)
    weights, averages = (
        subject.by_line(RULE.code, (each for each in found if each.kind == kind), lambda each: each.op)
        for kind in ("weight", "average")
    )
    frozen: set[tuple[int, ...]] = set()
    for line in weights:
        yield (problem := _of_weights(line, subject.program))
        frozen.update(each.state.shape for each in line if not problem.caveat)
    # An optimizer's state and an averaged copy take their dtype from the weights, so one change mends all.
    yield from (
        _of_averages(line, subject.program)
        for line in averages
        if not frozen.issuperset(each.state.shape for each in line)
    )


def _usual_weight(tensor: Tensor, program: Program) -> float:
    """A matrix starts at about 1/sqrt(fan-in), and a norm's scale at 1."""
    spec = program.sharding.inputs.get(tensor.id) if program.sharding else None
    ways = [math.prod(axis.size for axis in axes or ()) for axes in spec or [()] * len(tensor.shape)]
    sizes = sorted(size * split for size, split in zip(tensor.shape, ways))
    return 1 / math.sqrt(sizes[-2] or 1) if len(sizes) > 1 else 1.0


def _of_weights(line: list[Recurrence], program: Program) -> Problem:
    def last_place(weight: Recurrence) -> float:
        return spacing(weight.state.dtype, _usual_weight(weight.state, program))

    lost = [each for each in line if each.added < last_place(each)]
    share = sum(each.state.size for each in lost) / (sum(each.state.size for each in line) or 1)
    worst = max(lost if share >= 0.5 else line, key=lambda each: each.state.size)
    dtype, step = worst.state.dtype, f"{worst.added:.2g}" + " times the gradient" * (not worst.is_normalised)
    caveat = "that depends on the size of the steps, which " + ("may be enough" if worst.added < 1 else "is not known")
    return Problem(
        frame_of(worst.op),
        f"steps of {step} are lost on {dtype} weights, whose values are about {last_place(worst):.2g} apart"
        if share >= 0.5
        else f"the weights are updated in {dtype}, which drops any step under {percent(1 / exact_up_to(dtype))} of one",
        _MASTER_WEIGHTS,
        WrongResult(),
        occurrences=len(line),
        label=worst.name + f" and {plural(len(line) - 1, 'more array')}" * (len(line) > 1),
        detail=f"a weight of about {_usual_weight(worst.state, program):.2g} rounds back to what it was"
        * (share >= 0.5),
        cost={"reason": "weights", "dtype": dtype, "step": worst.added, "spacing": last_place(worst)},
        caveat=caveat * (share < 0.5),
    )


def _follows_gradients(average: Recurrence, program: Program) -> bool:
    """Each gradient is far larger than their average, so its share is not so soon lost."""
    ids = {tensor.id for tensor in average.terms}
    return ids.isdisjoint(program.workload.parameter_ids) and not ids.isdisjoint(Flow(program.body).after_gradients)


def _of_averages(line: list[Recurrence], program: Program) -> Problem:
    worst = min(line, key=lambda each: (each.added, -each.state.size))
    dtype, last_place = worst.state.dtype, 2 / exact_up_to(worst.state.dtype)
    return Problem(
        frame_of(worst.op),
        f"a moving average in {dtype} takes in {percent(worst.added)} of each new value, "
        f"and its last place is up to {percent(last_place)} of it",
        "keep the average, or the optimizer's state, in float32; optax gives that the dtype of the weights",
        WrongResult(),
        occurrences=len(line),
        label=worst.name + f" and {plural(len(line) - 1, 'more array')}" * (len(line) > 1),
        detail="it stalls far from the true average, and its decay is rounded too",
        cost={"reason": "average", "dtype": dtype, "step": worst.added, "spacing": last_place},
        caveat="it still moves, coarsely"
        * (worst.added >= last_place * (1 if _follows_gradients(worst, program) else 2)),
        holds_at_any_size=True,
    )


RULE = Rule("TPU906", "lost-update", "An update of 16-bit weights or averages is under their last place", check)
