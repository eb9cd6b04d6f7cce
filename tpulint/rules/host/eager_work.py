from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.cost.timing.host import DISPATCH_SECONDS
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem, measure
from tpulint.rules.base import Rule, Run, SourceFile
from tpulint.rules.host.iteration import is_on_most_steps, iteration_of
from tpulint.rules.source_faults import problem_of

_LEAST_DEVICE_SECONDS = 100e-6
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
    lines = [
        line
        for line in tally.eager
        if is_on_most_steps(line.steps, run)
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
    iteration, on_host = iteration_of(run), each * DISPATCH_SECONDS
    traffic = sum(line.traffic_bytes / line.steps for line in lines)
    on_device = traffic / run.chip.reached("hbm_rate") if run.chip else 0.0
    lost = max(on_device, iteration.waits(on_host))
    in_collator = each > 1 and any(line.in_collator for line in lines)
    # A few ops matter too, if their arrays are large.
    many = measure(eager_ops=each, step_share=iteration.share(on_device) * (on_device >= _LEAST_DEVICE_SECONDS))
    measures = [many, measure(saving_share=iteration.share(lost))]
    yield Problem(
        frames[worst],
        f"{plural(each, 'jax op')} {'runs' if each == 1 else 'run'} outside jit between steps",
        "collate with NumPy" if in_collator else "move them into the jitted step; prepare batches with NumPy",
        Stalls(),
        occurrences=total,
        label=plural(sum(by_line[worst]), "op"),
        detail=f"each is sent to the TPU by itself, with no fusion: {iteration.in_words(max(on_host, on_device))}",
        related=[(frames[at], plural(sum(by_line[at]), "op")) for at in others[:_MOST_RELATED]],
        cost={"ops_per_step": each, "ops": total, **iteration.figures(on_host), "device_seconds": on_device},
        measures=[measure(eager_ops=each)] if "eager_ops" in run.thresholds.chosen else () if in_collator else measures,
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
