from collections.abc import Iterator
from dataclasses import replace

from tpulint.cost.waste import Waste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.pallas import REFUSAL, PallasKernel, kernel_of
from tpulint.rules.base import Rule, Subject
from tpulint.rules.pallas.kernel_places import related_lines
from tpulint.rules.pallas.refused_block import refused_blocks
from tpulint.rules.pallas.resizing import Resized, best_blocks
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_LEAST_GAIN = 0.5
"""Of the kernel's own time. Less is within the error of its price."""
_LEAST_SECONDS = 20e-6
"""Of one call of the kernel."""
_MOST_NAMED = 3


def check(subject: Subject) -> Iterator[Problem]:
    wastes, found = [], {}
    searched: dict[object, Resized | None] = {}
    for priced, times in subject.timeline.kernels():
        call = priced.ops[0] if priced.ops else None
        if not call or REFUSAL in call.params or not (kernel := kernel_of(call)):
            continue
        if any(refused_blocks(call, kernel, subject.chip)):
            continue
        if priced.seconds < max(_LEAST_SECONDS, priced.mxu_seconds / (1 - _LEAST_GAIN)):
            continue
        if (key := (kernel.name, kernel.grid, kernel.windows)) not in searched:
            searched[key] = best_blocks(call, kernel, subject.chip)
        if (best := searched[key]) and (saved := priced.seconds - best.seconds) >= _LEAST_GAIN * priced.seconds:
            found[priced] = kernel, best.kernel
            wastes.append(Waste(call, saved * times, 0, times, "", (priced,)))
    for line in worst_lines(wastes, subject, RULE.code):
        kernel, better = found[line.worst.kernels[0]]
        changed = [(old, new) for old, new in zip(kernel.windows, better.windows) if old.block != new.block]
        wording = Wording(
            f"the kernel's blocks are too small to keep the chip busy: its grid has {kernel.steps:,} steps, "
            f"where {better.steps:,} would do",
            _remedy(kernel, better),
            f"{kernel.name}, in blocks of {changed[0][0].block}",
            "its work depends on the data" * any("unknown" in what or "dynamic" in what for what in kernel.assumed),
        )
        blocks = {new.name: list(new.block) for _, new in changed}
        problem = line_problem(subject, line, wording, Saves(line.seconds), steps=kernel.steps, blocks=blocks)
        specs = ((old.written_at, f"{old.name}: {new.block}") for old, new in changed)
        yield replace(problem, related=related_lines(line.worst.op, specs))


def _remedy(kernel: PallasKernel, better: PallasKernel) -> str:
    if "flash" in kernel.name or "splash" in kernel.name:
        # Both take the queries and then the keys, with the sequence before the head's size.
        queries, keys = (window.shape[-2] for window in better.windows[:2])
        return f"pass `block_sizes`, with blocks of {queries} for the queries and {keys} for the keys"
    changed = [new for old, new in zip(kernel.windows, better.windows) if old.block != new.block]
    named = ", ".join(f"{window.block} for {window.name}" for window in changed[:_MOST_NAMED])
    return f"use blocks of {named}{' and so on' * (len(changed) > _MOST_NAMED)}, on a grid of {better.grid}"


RULE = Rule("TPU805", "small-blocks", "A Pallas kernel's blocks leave the chip idle", check, thresholds=THRESHOLDS)
