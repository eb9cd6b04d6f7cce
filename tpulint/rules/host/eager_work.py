from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem, measure
from tpulint.rules.base import Rule, Run, SourceFile
from tpulint.rules.source_faults import problem_of

_FEWEST_STEPS = 4
_MOST_RELATED = 8


def check_run(run: Run) -> Iterator[Problem]:
    tally = run.tally
    for line in (line for line in tally.eager if line.in_keras_loop):
        yield Problem(
            line.frame,
            "Keras runs this loop's step op by op, so the step itself was not checked",
            "compile the model with `jit_compile=True` and without `run_eagerly`",
            Stalls(),
            occurrences=line.total,
            label=plural(line.total, "op"),
            detail="each is sent to the TPU by itself, with no fusion",
            cost={"ops": line.total},
        )
    steps = max((calls.total for calls in tally.calls), default=0) - 1
    lines = [
        line
        for line in tally.eager
        if line.steps >= max(_FEWEST_STEPS, steps / 2)
        and not line.in_keras_loop
        and not run.sources.silences(RULE.code, line.frame.path, line.frame.line)
    ]
    if not lines:
        return
    by_line: dict[tuple[str, int], list[int]] = {}
    for line in lines:
        by_line.setdefault(line.frame[:2], []).append(line.between_steps)
    frames = {line.frame[:2]: line.frame for line in sorted(lines, key=lambda line: line.between_steps)}
    worst, *others = sorted(by_line, key=lambda place: -sum(by_line[place]))
    total = sum(line.between_steps for line in lines)
    each = round(sum(line.between_steps / line.steps for line in lines))
    yield Problem(
        frames[worst],
        f"{plural(each, 'jax op')} {'runs' if each == 1 else 'run'} outside jit between steps",
        "move them into the jitted step; prepare batches with NumPy",
        Stalls(),
        occurrences=total,
        label=plural(sum(by_line[worst]), "op"),
        detail=f"each is sent to the TPU by itself, with no fusion: {total:,} over {plural(steps + 1, 'step')}",
        related=[(frames[at], plural(sum(by_line[at]), "op")) for at in others[:_MOST_RELATED]],
        cost={"ops_per_step": each, "ops": total},
        measures=[measure(eager_ops=each)],
    )


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "loader":
            yield problem_of(
                fault,
                f"the data loader runs jax ops eagerly for each {fault.form}",
                "prepare the batch with NumPy and send it once, or move the work into the jitted step",
                Stalls(),
                "the batch is used here",
                "and here",
                "each op is dispatched alone, and queues on the device with the steps",
            )


RULE = Rule(
    "TPU602",
    "eager-work",
    "jax ops run outside jit on every step",
    check_run=check_run,
    check_source=check_source,
    thresholds=("eager-ops",),
)
