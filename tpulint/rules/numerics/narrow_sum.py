import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.numerics.floats import exact_up_to, is_narrow
from tpulint.cost.numerics.rounding import RoundingFlow
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.indexing import row_length
from tpulint.ir.primitives import is_backward
from tpulint.ir.program import Op, Program
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Run, Subject
from tpulint.rules.numerics.outside_jit import eager_problem, eager_roundings
from tpulint.rules.numerics.recurrences import recurrences

_LISTED_FROM = 0.25
_AT_ONCE = 8
"""One op may add in a tree, so it is allowed this many times the terms of a loop."""
_WORDS = {
    "loop": ("a loop adds {terms} terms to a {dtype} total", "start the carry in float32, and cast it after the loop"),
    "gradient": (
        "the backward pass of a loop adds {terms} gradients in {dtype}",
        "give the loop float32 weights, and cast them inside its body",
    ),
    "calls": ("each call adds to a running total in {dtype}", "keep the total in float32"),
    "scatter": ("a scatter adds about {terms} terms to each {dtype} bin", "cast the terms and the bins to float32"),
    "cumulative": ("a {name} runs over {terms} terms in {dtype}", "cast its operand to float32"),
    "window": ("a pooling window adds {terms} terms in {dtype}", "cast its operand to float32, or use `jnp.mean`"),
    "reduction": (
        "a sum of {terms} terms is asked to accumulate in {dtype}",
        "use `jnp.sum` or `jnp.mean` with no `dtype`, which accumulate in float32",
    ),
}


class NarrowSum(NamedTuple):
    op: Op
    how: str
    terms: int | None
    """None where each call adds one."""


def narrow_sums(program: Program, flow: RoundingFlow) -> Iterator[NarrowSum]:
    """What autodiff sums for a bias or an embedding is part of standard mixed precision."""
    for each in recurrences(program, flow):
        if each.kind == "sum" and each.trips:
            yield NarrowSum(each.op, "gradient" if each.op.primitive == "add_any" else "loop", each.trips)
        elif each.kind == "sum" and not is_backward(each.op):
            yield NarrowSum(each.op, "calls", None)
    for op in every_op(program.body):
        if not op.outputs or not is_narrow(result := op.outputs[0]) or not result.size or is_backward(op):
            continue
        if op.primitive in ("scatter-add", "scatter-sub") and not op.params.get("unique_indices"):
            yield NarrowSum(op, "scatter", op.inputs[2].size // max(result.size, row_length(op)))
        elif op.primitive in ("cumsum", "cumprod", "cumlogsumexp") and not flow.value(result).range.step:
            yield NarrowSum(op, "cumulative", result.shape[op.params["axis"]])
        elif op.primitive == "reduce_window_sum":
            yield NarrowSum(op, "window", math.prod(op.params["window_dimensions"]))
        elif op.primitive == "reduce_sum":
            yield NarrowSum(op, "reduction", op.inputs[0].size // result.size)


def loop_terms(found: NarrowSum) -> float:
    """Its terms, as those of a loop in bf16 that would be as far off."""
    terms = found.terms or (math.inf if found.op.outputs[0].size == 1 else 0)
    finer = exact_up_to(found.op.outputs[0].dtype) / exact_up_to("bf16")
    return terms / finer / (1 if found.how in ("loop", "calls", "scatter") else _AT_ONCE)


def check(subject: Subject) -> Iterator[Problem]:
    for line in subject.by_line(RULE.code, narrow_sums(subject.program, subject.rounding), lambda each: each.op):
        worst = max(line, key=loop_terms)
        caveat = "it is harmless over a few calls" * (not worst.terms and worst.op.outputs[0].size > 1)
        measures = [measure(_LISTED_FROM, summed_terms=loop_terms(worst))] if worst.terms else ()
        yield replace(_problem(worst), occurrences=len(line), caveat=caveat, measures=measures)


def _problem(found: NarrowSum) -> Problem:
    op, total, (message, remedy) = found.op, found.op.outputs[0], _WORDS[found.how]
    return Problem(
        frame_of(op),
        message.format(terms=f"{found.terms or 0:,}", dtype=total.dtype, name=op.primitive),
        remedy,
        WrongResult(),
        label=str(total),
        detail=f"a term under 1/{2 * exact_up_to(total.dtype)} of the total is lost whole, and larger ones in part",
        cost={"reason": found.how, "dtype": total.dtype, "terms": found.terms},
    )


def _long_totals(run: Run) -> Iterator[NarrowSum]:
    """Only a run shows for how many calls a total goes on before it is reset."""
    for program, _ in run.programs:
        streaks = {f"`{each.argument}`": each for each in run.tally.streaks if each.site.frames == program.called_at}
        for each in recurrences(program, RoundingFlow(program)) if streaks else ():
            if each.kind == "sum" and not each.trips and each.op.frames and (streak := streaks.get(each.name)):
                found = NarrowSum(each.op, "calls", streak.calls)
                if (streak.is_unbroken and run.tally.ending) or loop_terms(found) >= run.thresholds.summed_terms:
                    yield found


def check_run(run: Run) -> Iterator[Problem]:
    yield from map(_problem, {line_of(each.op): each for each in _long_totals(run)}.values())
    for seen in eager_roundings(run, "sum"):
        # A total that was still growing when the run was stopped would go on.
        goes_on = run.tally.ending and seen.size >= run.steps - 1
        terms = math.inf if goes_on else seen.size * exact_up_to("bf16") / exact_up_to(seen.dtype)
        message, remedy = _WORDS["calls"]
        yield eager_problem(seen, message.format(dtype=seen.dtype), remedy, [measure(_LISTED_FROM, summed_terms=terms)])


RULE = Rule(
    "TPU903",
    "narrow-sum",
    "A long sum is accumulated in a 16-bit float",
    check,
    check_run=check_run,
    thresholds=("summed-terms",),
)
