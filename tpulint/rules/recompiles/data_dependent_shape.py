from collections.abc import Iterator

from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Rule, Subject

# By construct: what depends on the data, and the fixed-shape form to use.
FORMS = {
    "mask": (
        "a boolean mask gives a shape that depends on the data",
        "keep the shape with jnp.where(mask, x, 0); for a mean, use x.mean(where=mask)",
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
        "for a varying one mask with jnp.where(jnp.arange(len(x)) < n, x, 0)",
    ),
    "shape": (
        "a traced value is used as a size, so the shape depends on the data",
        "use the largest size and mask the rest with jnp.where, or pass the value through static_argnums",
    ),
    "branch": (
        "a Python branch depends on the data",
        "use jnp.where or lax.cond for `if`, lax.while_loop for `while`, or static_argnums for a flag",
    ),
    "count": (
        "a Python count or index depends on the data",
        "use lax.fori_loop for a loop, an array for a table, or pass the value through static_argnums",
    ),
    "value": (
        "a Python number is taken from the data",
        "keep it an array (x.astype(...), jnp.where, lax.dynamic_slice), and read it outside jit",
    ),
}


def check(subject: Subject) -> Iterator[Finding]:
    failure = subject.trace.failure
    if failure and failure.dynamic:
        what, form = FORMS[failure.dynamic]
        frame, *callers = failure.frames or (subject.trace.anchor,)
        yield RULE.finding(
            subject,
            frame,
            "error",
            f"{what}, which jit cannot compile",
            form,
            label=failure.reason.partition(":")[0],
            detail="the trace stops here, so the rest of this model was not checked",
            cost={"construct": failure.dynamic},
            related=tuple(subject.related(caller, "called from here") for caller in callers[-1:]),
            basis="observed",
        )


RULE = Rule("TPU201", "data-dependent-shape", "A shape or a branch under jit depends on the data", check)
