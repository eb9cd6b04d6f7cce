from collections.abc import Iterator
from dataclasses import replace

from tpulint.cost.timeline import Timeline
from tpulint.cost.waste import Waste, by_line, total
from tpulint.diagnostics.impact import TimeSpent
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.primitives import is_backward
from tpulint.ir.workload.flow import Flow
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import LISTED_FROM, Wording, line_problem, long_enough, other_lines

_HAVE_OWN_RULES = ("svd", "fft")
_ITERATE = (
    "use a few Newton-Schulz or conjugate-gradient steps, which are matmuls; or solve smaller blocks, or less often"
)


def solves(timeline: Timeline) -> Iterator[Waste]:
    for kernel, times in timeline.kernels():
        if kernel.kind == "solver" and kernel.root.primitive not in _HAVE_OWN_RULES:
            yield Waste(kernel.root, kernel.seconds * times, 0, times, "", (kernel,))


def check(subject: Subject) -> Iterator[Problem]:
    """A program that is there to solve, with no model around it, has no other way."""
    timeline, program = subject.timeline, subject.program
    lines = by_line(solves(timeline), timeline, subject.silenced(RULE.code))
    if not lines or not any(not use.op.params.get("inside_linalg") for use in timeline.matmuls):
        return
    trains = any(is_backward(op) for op, _ in timeline.ops())
    if not trains and not program.workload.parameters:
        return
    whole = total([waste for line in lines for waste in line.wastes], timeline)._replace(worst=lines[0].worst)
    op = whole.worst.op
    data = (tensor.id for tensor in program.body.inputs if tensor.id not in program.workload.parameter_ids)
    is_fixed = not trains and Flow(program.body).derived(data).isdisjoint(tensor.id for tensor in op.inputs)
    wording = Wording(
        f"`{op.primitive}` works through its matrix row by row, while the MXU waits",
        "it depends on the weights alone, so compute it once, outside the step" if is_fixed else _ITERATE,
        f"{op.primitive} of {op.inputs[0]}",
    )
    problem = line_problem(subject, whole, wording, TimeSpent(whole.seconds), primitive=op.primitive)
    measures = [measure(LISTED_FROM, pass_share=whole.share), long_enough(whole)]
    yield replace(problem, related=other_lines(lines, whole), measures=measures)


RULE = Rule(
    "TPU313",
    "solver-in-layer",
    "A solve or a factorisation takes much of a model's step",
    check,
    thresholds=("pass-share", "step-microseconds"),
)
