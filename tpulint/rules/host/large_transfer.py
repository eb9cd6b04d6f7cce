from collections.abc import Iterator

from tpulint.base.units import memory
from tpulint.diagnostics.impact import Stalls
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Run
from tpulint.rules.host.iteration import is_on_most_steps, iteration_of

_WORDS = {
    "fetch": (
        "each step fetches {size} to the host",
        "reduce it inside the jitted step, to the metrics or the `argmax` that you need, and fetch only those",
    ),
    "through one device": (
        "each step sends {size} through one device on its way to the others",
        "keep the batch in NumPy, reshape it there, and place it with `jax.device_put(batch, sharding)`; "
        "place what does not change once, before the loop",
    ),
    "weights": (
        "each step copies {size} of NumPy weights from the host again",
        "place them once, before the loop, with `jax.device_put`",
    ),
}


def _transfers(run: Run) -> Iterator[tuple[Frame, str, float, str]]:
    """Each with its bytes for one step, and its largest array."""
    for each in run.tally.transfers:
        if is_on_most_steps(each.steps, run):
            yield each.frame, each.how, each.bytes / max(each.steps, run.steps), each.largest
    for program, calls in run.programs:
        given = ((tensor, program.arguments.get(tensor.id)) for tensor in program.body.inputs)
        weights = [(t, a) for t, a in given if a and a.on_host and t.id in program.workload.parameter_ids]
        if weights and is_on_most_steps(calls, run):
            tensor, argument = max(weights, key=lambda each: each[0].size)
            yield program.called_at[0], "weights", sum(t.data_bytes for t, _ in weights), f"`{argument.name}`, {tensor}"


def check_run(run: Run) -> Iterator[Problem]:
    for frame, how, size, largest in _transfers(run):
        if not run.chip or (seconds := size / run.chip.host_rate) * 1e6 < run.thresholds.host_microseconds:
            continue
        iteration, (message, remedy) = iteration_of(run), _WORDS[how]
        yield Problem(
            frame,
            message.format(size=memory(size)),
            remedy,
            Stalls(),
            label=largest,
            detail=f"over one chip's link to its host, {iteration.in_words(seconds)}",
            cost={"reason": how, "bytes": round(size), **iteration.figures(seconds)},
            measures=iteration.measures(seconds),
        )


RULE = Rule(
    "TPU605",
    "large-transfer",
    "Large arrays cross between the host and a device on every step",
    check_run=check_run,
    thresholds=("step-share", "host-microseconds"),
)
