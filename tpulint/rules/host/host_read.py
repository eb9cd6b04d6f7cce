from collections.abc import Iterator
from dataclasses import replace

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem, measure
from tpulint.protocol.observations import KERAS_CALLBACK, WAIT
from tpulint.rules.base import Rule, Run, SourceFile
from tpulint.rules.source_faults import frame_at, problem_of

_ADVICE = "keep it on the device, in a sum or a list, and read it once every N steps"
_FOR_BRANCH = "test it once every N steps, or move the loop into jit with lax.while_loop"


def _advice(how: str) -> str:
    if how.startswith(KERAS_CALLBACK):
        return (
            "Keras reads each step's logs for a callback that has an end-of-batch method: raise `steps_per_execution`, "
            "or set `async_safe = True` on the callback if that method leaves the model alone"
        )
    if how.endswith("_on_batch"):
        return "give the batches to `fit`, `evaluate` or `predict`, as a generator or a PyDataset"
    return _FOR_BRANCH if how == "a branch" else _ADVICE


def check_run(run: Run) -> Iterator[Problem]:
    calls = {each.site: each.total for each in run.tally.calls}
    # Once the first read of a step has waited, the others find its results ready.
    for site in dict.fromkeys(reads.producer for reads in run.tally.reads):
        lines = [reads for reads in run.tally.reads if reads.producer == site and reads.stalls > 1]
        if not lines:
            continue
        first, *others = sorted(lines, key=lambda reads: reads.how == WAIT)
        steps = first.stalls + 1
        is_timing = "that is right for timing, though not for training" * (first.how == WAIT)
        yield Problem(
            first.frame,
            f"the host waits for {site.function} on every step, through {first.how}",
            _advice(first.how),
            Stalls(),
            target=site.function,
            occurrences=first.total,
            label=f"{plural(first.total, 'read')} in {plural(calls.get(site, steps), 'step')}",
            detail="the TPU is idle from the end of each step until the host has sent the next",
            related=[
                *((reads.frame, f"{plural(reads.total, 'read')} here too") for reads in others),
                *((at, "the step") for at in site.frames[:1] if at[:2] != first.frame[:2]),
            ],
            cost={"reads": first.total, "steps": calls.get(site, steps), "how": first.how},
            caveat=is_timing or "each call runs a loop" * first.after_loop,
            measures=[measure(stalls=steps)],
        )


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        if fault.kind == "read":
            problem = problem_of(
                fault,
                f"{fault.form} makes the host wait for `{fault.subject}` on every pass of the loop",
                "keep the values on the device, and read them once every N steps or after the loop",
                Stalls(),
                "the value is computed here",
                detail="the device idles while the host prepares the next step",
            )
            # Once the first read of a step has waited, the others find its results ready.
            cause, caveat = frame_at(fault.origin or fault.place), problem.caveat and "the wait may be needed, or cheap"
            yield replace(problem, cause=cause, caveat=caveat)


RULE = Rule(
    "TPU601",
    "host-read",
    "The host waits for a device value on every step",
    check_run=check_run,
    check_source=check_source,
    thresholds=("stalls",),
)
