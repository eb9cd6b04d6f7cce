from collections.abc import Iterator

from tpulint.cost.timing.host import PYTHON_CALL_SECONDS
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Run
from tpulint.rules.host.iteration import iteration_of

_MOST_RELATED = 4
_FLATTEN_ONCE = (
    "flatten it once before the loop, with `jax.tree.flatten`, pass the leaves to `jax.jit`, and unflatten them inside"
)


def check_run(run: Run) -> Iterator[Problem]:
    walks = [walk for walk in run.tally.walks if not run.sources.silences(RULE.code, walk.frame.path, walk.frame.line)]
    if not walks or not run.programs:
        return
    worst, *others = sorted(walks, key=lambda walk: -walk.python_calls)
    calls = sum(walk.python_calls for walk in walks)
    if (seconds := calls * PYTHON_CALL_SECONDS) * 1e6 < run.thresholds.host_microseconds:
        return
    iteration = iteration_of(run)
    who = f"`{worst.function}` walks the module graph" if worst.function else "the modules are walked"
    yield Problem(
        worst.frame,
        f"{who} in Python on every step, and the TPU waits for it",
        f"`nnx.split` the model and {_FLATTEN_ONCE}" if worst.function == "nnx.jit" else _FLATTEN_ONCE,
        Stalls(),
        label=f"{worst.python_calls:,} Python calls",
        detail=iteration.in_words(seconds),
        related=[(walk.frame, f"{walk.python_calls:,} Python calls") for walk in others[:_MOST_RELATED]],
        cost={"python_calls": calls, **iteration.figures(seconds)},
        measures=iteration.measures(seconds),
    )


RULE = Rule(
    "TPU604",
    "module-walk",
    "Walking a large module graph takes the host longer than the step takes the TPU",
    check_run=check_run,
    thresholds=("step-share", "host-microseconds"),
)
