import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import START_UP_SECONDS, Kernel
from tpulint.cost.waste import Waste, by_line, total
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.program import Block, Input
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import LISTED_FROM, THRESHOLDS, Wording, line_problem, other_lines

_LIST_ITEM = re.compile(r"(.+)(\.\d+|\[\d+\])")
_LONGEST_SMALL = 8 * START_UP_SECONDS


class LikeOps(NamedTuple):
    waste: Waste
    """The start-ups that one batched op would save."""
    length: int
    source: str
    """The list that they read, if it is an argument."""
    in_turn: bool
    """Each needs the result of the last."""


def like_ops(timeline: Timeline) -> Iterator[LikeOps]:
    """Small kernels from one place, with the same shapes. A network's layers and its optimizer are not such a list."""
    arguments = timeline.program.arguments
    for schedule, times in timeline.runs:
        alike: dict[object, list[tuple[Kernel, list[Input]]]] = defaultdict(list)
        for slot in schedule.slots:
            kernel, op = slot.kernel, slot.op
            if kernel and kernel.seconds <= _LONGEST_SMALL and op.frames and op.outputs and op.outputs[0].size > 1:
                read = [arguments[a.tensor.id] for a in slot.group.reads if a.tensor.id in arguments and not a.maker]
                alike[op.frames, op.primitive, tuple(tensor.shape for tensor in op.inputs)].append((kernel, read))
        groups = [group for group in alike.values() if len(group) > 1]
        depths = _depths(schedule.block) if groups else {}
        for group in groups:
            own = set.union(*(set(read) for _, read in group)) - set.intersection(*(set(read) for _, read in group))
            if any(argument.is_weight for argument in own):
                continue
            lists = sorted(item[1] for argument in own if (item := _LIST_ITEM.fullmatch(argument.name)))
            levels = len({depths[kernel.root.outputs[0].id] for kernel, _ in group})
            in_turn = levels > len(group) // 2
            if len(lists) >= len(group) or not in_turn:
                saved = sum(kernel.start_up_seconds for kernel, _ in group[1 if in_turn else levels :])
                waste = Waste(group[0][0].root, saved * times, 0, len(group) * times, "", tuple(k for k, _ in group))
                yield LikeOps(waste, len(group), lists[len(lists) // 2] if lists else "", in_turn)


def _depths(block: Block) -> dict[int, int]:
    """By tensor id. Ops at one depth cannot depend on each other."""
    depths: dict[int, int] = {}
    for op in block.ops:
        depth = 1 + max((depths.get(tensor.id, 0) for tensor in op.inputs), default=0)
        depths.update((tensor.id, depth) for tensor in op.outputs)
    return depths


def check(subject: Subject) -> Iterator[Problem]:
    """One list is the cause for all the ops in the loop over it."""
    timeline, skip, limits = subject.timeline, subject.silenced(RULE.code), subject.thresholds
    groups = [ops for ops in like_ops(timeline) if ops.length >= limits.like_ops and not skip(ops.waste.op)]
    groups = [ops for ops in groups if not ops.in_turn] or groups
    wastes = [ops.waste for ops in groups]
    if not any(waste.seconds for waste in wastes):
        return
    whole = total(wastes, timeline)
    worst, op = groups[wastes.index(whole.worst)], whole.worst.op
    over = f" over the list `{worst.source}`" if worst.source else ""
    wording = Wording(
        f"{worst.length} small {op.primitive} ops{over} run one by one, as kernels of their own",
        "keep the arrays stacked in one, and use "
        + ("lax.scan, with all that needs no earlier result batched" if worst.in_turn else "vmap or a batched einsum"),
        ", ".join(map(str, op.inputs[:2])),
        "each needs the result of the last" if worst.in_turn else "",
    )
    problem = line_problem(subject, whole, wording, Saves(whole.seconds), ops=worst.length)
    measures = [measure(LISTED_FROM, step_share=whole.share), measure(step_microseconds=whole.seconds * 1e6)]
    yield replace(problem, related=other_lines(by_line(wastes, timeline, skip), whole), measures=measures)


RULE = Rule(
    "TPU310",
    "unbatched-ops",
    "Many small like ops over a list could be one batched op",
    check,
    thresholds=("like-ops", *THRESHOLDS),
)
