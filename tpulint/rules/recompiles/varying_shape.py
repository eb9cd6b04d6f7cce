from collections.abc import Iterator

from tpulint.base.units import percent, plural
from tpulint.diagnostics.findings import Finding
from tpulint.protocol.observations import EagerOps
from tpulint.rules.base import Rule, Run, Subject
from tpulint.rules.recompiles import data_dependent_shape
from tpulint.rules.recompiles.buckets import Buckets, compile_count, propose_buckets, share_out
from tpulint.rules.recompiles.causes import Recompiles, recompiles_in
from tpulint.rules.recompiles.recompiling import by_count, recompile_finding
from tpulint.rules.recompiles.shape_history import ShapeHistory

# One line of a weight initialiser meets a shape for each layer, but not this many.
_MANY_SHAPES = 32
_HOPELESS_PADDING = 0.9


def check(subject: Subject) -> Iterator[Finding]:
    varying = [dimension for dimension in subject.trace.varying if len(dimension.sizes) > 1]
    if not varying:
        return
    compiles, most = compile_count(dimension.sizes for dimension in varying), subject.thresholds.compiles
    allowed = share_out(min(int(most), compiles - 1), len(varying))
    plans = {dimension: propose_buckets(dimension.sizes, allowed) for dimension in varying}
    ranges = " and ".join(f"from {dimension.low} to {dimension.high}" for dimension in varying)
    sizes = "a dimension varies" if len(varying) == 1 else f"{len(varying)} dimensions vary"
    cheap = f"; cheap, at no more than {most:g}" if compiles <= most else ""
    advice = [
        f"pad {dimension} up to " + ", or to ".join(map(_in_words, options)) for dimension, options in plans.items()
    ]
    yield RULE.finding(
        subject,
        None,
        "note" if cheap else "warning",
        f"{sizes} {ranges}, which causes up to {compiles} compiles{cheap}",
        "; ".join(advice),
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
        # A compile takes seconds, which outweighs any waste within one step.
        seconds=float(compiles),
    )


def _in_words(plan: Buckets) -> str:
    return f"{list(plan.sizes)} ({plural(len(plan.sizes), 'compile')}, {percent(plan.padding)} padding)"


def check_run(run: Run) -> Iterator[Finding]:
    for recompiles in recompiles_in(run):
        if recompiles.kind == "shape":
            yield from _varying_argument(run, recompiles)
    for line in run.tally.eager:
        if line.shapes > run.thresholds.compiles and (
            line.sized_by_data or line.steps > 1 or line.shapes > _MANY_SHAPES
        ):
            yield _varying_operand(run, line)


def _varying_argument(run: Run, recompiles: Recompiles) -> Iterator[Finding]:
    history, name = ShapeHistory(recompiles), recompiles.each[0].changes[0].name
    plans = history.roundings()
    buckets = [{**plan._asdict(), "sizes": list(plan.sizes)} for plan in plans]
    if history.short_batch:
        full, short = history.short_batch
        cause = f"the last batch is short, with {short:,} rows in place of {full:,}"
        help = f"drop the last batch, or pad it to {full:,} rows and mask them out of the loss"
        yield recompile_finding(RULE, run, recompiles, "warning", cause, help, buckets=buckets)
    elif not history.is_bucketed(run.thresholds.compiles):
        severity, excuse = by_count(recompiles)
        if len({each.function for each in recompiles.compiles}) > 1 and min(recompiles.uses.values()) > 1:
            severity, excuse = "note", "; expected, if this is a sweep over models"
        options = ", or to ".join(
            f"{plan.name} {_sizes(plan.sizes)} ({plural(plan.compiles, 'compile')}, {percent(plan.padding)} padding)"
            for plan in plans
            if plan.padding < _HOPELESS_PADDING or plan is plans[0]
        )
        help = f"pad up to {options}" if plans else "reshape it to one rank before the call"
        if history.grows:
            help = "allocate the full size once, write into it with lax.dynamic_update_slice, and mask the rest"
        cause = f"{name} {'grows on each call' if history.grows else 'changes its shape'}{excuse}"
        yield recompile_finding(RULE, run, recompiles, severity, cause, help, buckets=buckets)


def _sizes(sizes: tuple[int, ...]) -> str:
    return str(list(sizes)) if len(sizes) <= 8 else f"[{sizes[0]}, {sizes[1]}, ..., {sizes[-1]}]"


def _varying_operand(run: Run, line: EagerOps) -> Finding:
    cause = "its shape depends on the data" if line.sized_by_data else "its shape keeps changing"
    return (data_dependent_shape.RULE if line.sized_by_data else RULE).observed(
        run,
        line.frame,
        "warning",
        f"an op outside jit compiled {line.shapes:,} times: {cause}",
        "keep the shape fixed and mask with jnp.where, or do this on the host with NumPy",
        occurrences=line.shapes - 1,
        label=f"{line.shapes:,} shapes in {plural(line.total, 'call')}",
        detail="jax compiles even a single op once for each shape",
        cost={"cause": "shape", "compiles": line.shapes, "calls": line.total},
    )


RULE = Rule(
    "TPU202", "varying-shape", "A dimension changes from call to call, and each size compiles again", check, check_run
)
