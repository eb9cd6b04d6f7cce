import math
from collections.abc import Iterator

from tpulint.base.units import percent, plural
from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem, measure
from tpulint.rules.base import Rule, Run, SourceFile, Subject
from tpulint.rules.recompiles.buckets import Buckets, compile_count, propose_buckets, share_out
from tpulint.rules.recompiles.causes import Recompiles, recompiles_in
from tpulint.rules.recompiles.recompiling import (
    SIZED_BY_DATA,
    VARIATIONS,
    eager_problem,
    eager_source_problem,
    recompile_problem,
    source_compiles,
)
from tpulint.rules.recompiles.shape_history import ShapeHistory
from tpulint.rules.source_faults import problem_of
from tpulint.static.flow.faults import Fault

# One line of a weight initialiser meets a shape for each layer, but not this many.
_MANY_SHAPES = 32
_HOPELESS_PADDING = 0.9


def check(subject: Subject) -> Iterator[Problem]:
    varying = [dimension for dimension in subject.trace.varying if len(dimension.sizes) > 1]
    if not varying:
        return
    compiles, most = compile_count(dimension.sizes for dimension in varying), subject.thresholds.compiles
    allowed = share_out(min(int(most), compiles - 1), len(varying))
    plans = {dimension: propose_buckets(dimension.sizes, allowed) for dimension in varying}
    ranges = " and ".join(f"from {dimension.low} to {dimension.high}" for dimension in varying)
    sizes = "a dimension varies" if len(varying) == 1 else f"{len(varying)} dimensions vary"
    advice = [
        f"pad {dimension} up to " + ", or to ".join(map(_in_words, options)) for dimension, options in plans.items()
    ]
    yield Problem(
        None,
        f"{sizes} {ranges}, which causes up to {compiles} compiles",
        "; ".join(advice),
        Compiles(compiles - 1),
        label=subject.trace.call or "",
        detail="jit compiles once for each shape that it meets; the other figures are for the largest",
        cost={
            "compiles": compiles,
            "bucketed_compiles": compile_count(options[0].sizes for options in plans.values()),
            "dimensions": [
                {"low": dimension.low, "high": dimension.high, "buckets": list(best.sizes), "padding": best.padding}
                for dimension, (best, *_) in plans.items()
            ],
        },
        cause=(subject.trace.anchor, ranges),
        # The threshold itself is still allowed.
        measures=[measure(compiles=math.nextafter(compiles, 0))],
        holds_at_any_size=True,
    )


def _in_words(plan: Buckets) -> str:
    return f"{list(plan.sizes)} ({plural(len(plan.sizes), 'compile')}, {percent(plan.padding)} padding)"


def check_run(run: Run) -> Iterator[Problem]:
    for recompiles in recompiles_in(run):
        if recompiles.kind == "shape":
            yield from _varying_argument(run, recompiles)
    for line in run.tally.eager:
        is_repeated = line.steps > 1 or line.shapes > _MANY_SHAPES
        if line.shapes > run.thresholds.compiles and is_repeated and not line.sized_by_data:
            yield eager_problem(line)


def _varying_argument(run: Run, recompiles: Recompiles) -> Iterator[Problem]:
    history, name = ShapeHistory(recompiles), recompiles.each[0].changes[0].name
    plans = history.roundings()
    buckets = [{**plan._asdict(), "sizes": list(plan.sizes)} for plan in plans]
    if history.short_batch:
        full, short = history.short_batch
        cause = f"the last batch is short, with {short:,} rows in place of {full:,}"
        help = f"drop the last batch, or pad it to {full:,} rows and mask them out of the loss"
        yield recompile_problem(recompiles, cause, help, may_be_meant=False, buckets=buckets)
    elif not history.is_bucketed(run.thresholds.compiles):
        is_sweep = len({each.function for each in recompiles.compiles}) > 1 and min(recompiles.uses.values()) > 1
        options = ", or to ".join(
            f"{plan.name} {_sizes(plan.sizes)} ({plural(plan.compiles, 'compile')}, {percent(plan.padding)} padding)"
            for plan in plans
            if plan.padding < _HOPELESS_PADDING or plan is plans[0]
        )
        help = f"pad up to {options}" if plans else "reshape it to one rank before the call"
        if history.grows:
            help = "allocate the full size once, write into it with lax.dynamic_update_slice, and mask the rest"
        cause = f"{name} {'grows on each call' if history.grows else 'changes its shape'}"
        yield recompile_problem(
            recompiles, cause, help, caveat="this may be a sweep over models" * is_sweep, buckets=buckets
        )


def _sizes(sizes: tuple[int, ...]) -> str:
    return str(list(sizes)) if len(sizes) <= 8 else f"[{sizes[0]}, {sizes[1]}, ..., {sizes[-1]}]"


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "varying_argument" and fault.form == "ragged":
            yield _short_batch(fault)
        elif fault.kind == "varying_argument":
            how, origin, cure = VARIATIONS[fault.form]
            message = f"the shape of {fault.subject} {how}, and each new shape compiles again"
            yield problem_of(fault, message, cure, Compiles(), origin, detail=source_compiles(fault))
        elif fault.kind == "varying_operand" and fault.form not in SIZED_BY_DATA:
            yield eager_source_problem(fault)


def _short_batch(fault: Fault) -> Problem:
    why = "the last batch may be short, and then"
    if fault.sizes:
        why = "{:,} rows do not divide into batches of {:,}, so".format(*fault.sizes)
    message = f"{why} the shape of {fault.subject} changes and it compiles again"
    cure = "pad the last batch to the full size and mask the padding, or drop it"
    return problem_of(fault, message, cure, Compiles(), "the batches are cut here", detail="one more compile")


RULE = Rule(
    "TPU202",
    "varying-shape",
    "A dimension changes from call to call, and each size compiles again",
    check,
    check_run=check_run,
    check_source=check_source,
    thresholds=("compiles",),
)
