import re
from collections.abc import Iterator

from tpulint.diagnostics.impact import Compiles, Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Run, SourceFile, Untraced
from tpulint.rules.frameworks import Framework, around_modules, framework_at, framework_in, static_argument
from tpulint.rules.recompiles.recompiling import SIZED_BY_DATA, eager_problem, eager_source_problem, source_compiles
from tpulint.rules.source_faults import problem_of
from tpulint.source.files import Sources

# By construct: what depends on the data, and the fixed-shape form to use.
_GRAD_ALONE = re.compile(r"(jax\.)?(value_and_)?grad\(\w+\)\(")
FORMS = {
    "mask": (
        "a boolean mask gives a shape that depends on the data",
        "keep the shape with jnp.where(mask, x, 0); for a mean, use x.mean(where=mask); "
        "a mask of rows needs the other axes too, as in mask[:, None]",
    ),
    "nonzero": (
        "nonzero without `size` gives a shape that depends on the data",
        "pass the most that there can be, as in jnp.nonzero(x, size=n, fill_value=0), or use jnp.where(mask, a, b)",
    ),
    "unique": (
        "unique values without `size` give a shape that depends on the data",
        "pass the most that there can be, as in jnp.unique(x, size=n, fill_value=0)",
    ),
    "bincount": ("bincount without `length` gives a shape that depends on the data", "use jnp.bincount(x, length=n)"),
    "repeat": (
        "traced repeat counts give a shape that depends on the data",
        "use jnp.repeat(x, counts, total_repeat_length=n)",
    ),
    "segment": ("the number of segments depends on the data", "pass a Python int as num_segments"),
    "slice": (
        "a traced slice bound gives a shape that depends on the data",
        "for a fixed length use lax.dynamic_slice_in_dim(x, start, size); "
        "for a varying one mask with jnp.where(jnp.arange(len(x)) < n, x.T, 0).T",
    ),
    "shape": (
        "a traced value is used as a size, so the shape depends on the data",
        "use the largest size and mask the rest with jnp.where, or {static}",
    ),
    "branch": (
        "a Python branch depends on the data",
        "use jnp.where or lax.cond for `if`, lax.while_loop for `while`, or, for a flag, {static}",
    ),
    "count": (
        "a Python count or index depends on the data",
        "use lax.fori_loop for a loop, an array for a table, or {static}",
    ),
    "value": (
        "a Python number is taken from the data",
        "keep it an array (x.astype(...), jnp.where, lax.dynamic_slice), and read it outside jit",
    ),
}


def _worded(construct: str, framework: Framework) -> tuple[str, str]:
    what, cure = FORMS[construct]
    return what, cure.format(static=static_argument(framework)) + around_modules(framework, construct)


def check_untraced(call: Untraced) -> Iterator[Problem]:
    if (failure := call.failure).dynamic:
        what, form = _worded(failure.dynamic, framework_at(failure.frames, Sources()))
        frame, *callers = failure.frames or (None,)
        is_only_differentiated = call.trace.origin == "discovered" and bool(_GRAD_ALONE.match(call.trace.call or ""))
        yield Problem(
            frame,
            f"{what}, which jit cannot compile",
            form,
            Refusal(),
            label=failure.reason.partition(":")[0],
            detail="the trace stops here, so the rest of this model was not checked",
            cost={"construct": failure.dynamic},
            related=[(caller, "called from here") for caller in callers[-1:]],
            caveat="only grad is applied here, which allows it" * is_only_differentiated,
            holds_at_any_size=True,
            basis="observed",
        )


def check_run(run: Run) -> Iterator[Problem]:
    lines = run.tally.eager
    return (eager_problem(line) for line in lines if line.sized_by_data and line.shapes > run.thresholds.compiles)


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "traced_shape":
            what, cure = _worded(fault.form, framework_in([file.tree]))
            impact = Refusal(is_certain=not fault.doubt)
            yield problem_of(fault, f"{what}, which jit cannot compile", cure, impact, "compiled from here")
        elif fault.kind == "eager_shape":
            what, cure = _worded(fault.form, "jax")
            message = f"{what}, so the ops on it compile again for each new size in this loop"
            yield problem_of(fault, message, cure, Compiles(), detail=f"for each op, {source_compiles(fault)}")
        elif fault.kind == "varying_operand" and fault.form in SIZED_BY_DATA:
            yield eager_source_problem(fault)


RULE = Rule(
    "TPU201",
    "data-dependent-shape",
    "A shape or a branch under jit depends on the data",
    check_untraced=check_untraced,
    check_run=check_run,
    check_source=check_source,
    thresholds=("compiles",),
)
