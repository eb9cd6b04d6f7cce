from collections.abc import Iterator

from tpulint.base.arithmetic import is_bucket
from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Run, SourceFile
from tpulint.rules.frameworks import Framework, framework_at, framework_in
from tpulint.rules.recompiles.causes import Recompiles, recompiles_in
from tpulint.rules.recompiles.recompiling import recompile_problem, source_compiles
from tpulint.rules.source_faults import problem_of


def traced(name: str, framework: Framework) -> str:
    """An array in a static place is an error, so the place has to change too."""
    if "." in name:
        return (
            f"hold {name} in an nnx.Variable"
            if framework == "nnx"
            else f"make {name} an array, in a field that is not static"
        )
    if framework == "equinox":
        return f"pass {name} as an array, with jnp.asarray, and not as a static argument"
    return f"take {name} out of static_argnums or static_argnames, so that jit traces it"


def check_run(run: Run) -> Iterator[Problem]:
    for recompiles in recompiles_in(run):
        is_few = len(recompiles.compiles) <= run.thresholds.compiles
        if recompiles.kind not in ("static", "choice") or (is_few and _is_deliberate(recompiles)):
            continue
        name = recompiles.each[0].changes[0].name
        yield recompile_problem(
            recompiles,
            f"the static value {name} changes",
            f"{traced(name, framework_at(recompiles.calls.site.frames, run.sources))}; "
            "if it sets a shape, round it up to a multiple of 16 and mask",
            caveat="its values recur" if is_few and recompiles.cycles else "",
        )


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "changing_static":
            message = f"{fault.subject} is static and keeps changing, and each new value compiles again"
            cure = f"{traced('it', framework_in([file.tree]))}; if it sets a shape, round it up to one of a few buckets"
            yield problem_of(
                fault, message, cure, Compiles(), "the value comes from here", detail=source_compiles(fault)
            )


def _is_deliberate(recompiles: Recompiles) -> bool:
    values = (text for each in recompiles.each for change in each.changes for text in (change.before, change.after))
    return recompiles.kind == "choice" or all(text.isdecimal() and is_bucket(int(text)) for text in values)


RULE = Rule(
    "TPU204",
    "changing-static",
    "A static value keeps changing, and each value compiles again",
    check_run=check_run,
    check_source=check_source,
    thresholds=("compiles",),
)
