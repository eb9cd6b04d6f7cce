"""Finds the kernels that only move data, and the passes over HBM that no matmul hides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tpulint.cost.estimate import Estimate
from tpulint.cost.indexing import is_indexed
from tpulint.cost.kernels import Kernel
from tpulint.cost.kinds import kind_of
from tpulint.cost.lowering import Array
from tpulint.cost.plan import Plan, Step
from tpulint.cost.rearrangements import Rearrangements
from tpulint.cost.vmem import unstaged_bytes
from tpulint.cost.waste import Waste
from tpulint.graph import Op

_SAME_DATA = ("slice", "copy", "update")
_TURNING = ("slice", "transpose", "reshape", "broadcast")
_SMALL_PIECE = 1 / 8


@dataclass(frozen=True)
class Copies:
    wastes: Sequence[Waste]
    other_seconds: float
    """The rest of the step."""

    @property
    def seconds(self) -> float:
        """The whole step."""
        return self.other_seconds + sum(waste.seconds for waste in self.wastes)


def foreseen_copies(estimate: Estimate) -> Copies:
    """At the least that they cost, which is their bytes that cannot stay in VMEM.

    `how` is `strided`, `reversed`, `transpose` or `reshape`. For a join it is `restack` for an argument cut up and
    joined again, `append` for a little added to one, or `join`.
    """
    wastes, other_seconds = [], estimate.seconds
    for plan, times in estimate.runs:
        for op, how, steps in (*_layout_copies(plan), *_copying_joins(plan)):
            size = sum(unstaged_bytes(step.group, estimate.chip) for step in steps)
            seconds = size / estimate.chip.hbm_rate
            other_seconds -= times * sum(step.seconds for step in steps)
            wastes.append(Waste(op, seconds * times, size * times, times, how))
    return Copies(list(_by_cause(wastes, estimate)), max(other_seconds, 0.0))


def _by_cause(wastes: list[Waste], estimate: Estimate) -> Iterator[Waste]:
    """The compiler places a run's copies as it likes, so all are charged to the run's costliest op."""
    runs = Rearrangements(estimate.program.body) if wastes else None
    causes: dict[int, Waste] = {}
    for waste in sorted(wastes, key=lambda waste: -waste.seconds):
        cause = causes.get(waste.op.outputs[0].id)
        if runs and not cause:
            causes.update((tensor.id, waste) for op in runs.around(waste.op.outputs) for tensor in op.outputs)
        yield waste._replace(op=cause.op, how=cause.how) if cause else waste


def _layout_copies(plan: Plan) -> Iterator[tuple[Op, str, list[Step]]]:
    for step in plan.steps:
        if step.kernel and step.kernel.kind == "copy" and kind_of(op := step.kernel.root) in _TURNING:
            how = how_copied(op)
            yield op, "strided" if how in ("slice", "pad") else how, [step]


def how_copied(op: Op) -> str:
    """The case that a rearranging op is, should it copy."""
    kind = kind_of(op)
    if kind != "slice":
        return {"transpose": kind, "concatenate": "join"}.get(kind, "reshape")
    if any(stride > 1 for stride in op.params.get("strides") or ()):
        return "strided"
    return {"rev": "reversed", "pad": "pad"}.get(op.primitive, "slice")


def _copying_joins(plan: Plan) -> Iterator[tuple[Op, str, list[Step]]]:
    counted: set[Kernel] = set()
    writers = {array: step for step in plan.steps for array in step.group.writes}
    for step in plan.steps:
        if step.kernel and kind_of(step.op) == "concatenate":
            how = _kind_of_join(step)
            cuts = [cut for piece in step.group.lead.inputs for cut in _cuts(piece, writers) if how == "restack"]
            steps = {each.kernel: each for each in (step, *cuts) if each.kernel and each.kernel not in counted}
            counted.update(steps)
            yield step.op, how, list(steps.values())


def _source(array: Array) -> Array:
    while array.maker and (array.maker.role in _SAME_DATA or kind_of(array.maker.op) == "concatenate"):
        array = array.maker.inputs[0]
    return array


def _kind_of_join(step: Step) -> str:
    pieces, size = step.group.lead.inputs, step.op.outputs[0].size
    first, *others = {_source(piece) for piece in pieces}
    if not others and not first.maker and first.tensor.size == size and len(first.tensor.shape) > 2:
        along = step.op.params.get("dimension", step.op.params.get("axis", 0))
        return "restack" if along == 0 else "join"
    largest = max(pieces, key=lambda piece: piece.bytes)
    return "append" if not _source(largest).maker and size - largest.tensor.size <= size * _SMALL_PIECE else "join"


def _cuts(piece: Array, writers: dict[Array, Step]) -> Iterator[Step]:
    while piece.maker and piece.maker.role in _SAME_DATA:
        if piece.maker.role != "update" and piece in writers:
            yield writers[piece]
        piece = piece.maker.inputs[0]


def unhidden_passes(estimate: Estimate) -> Iterator[Waste]:
    """Elementwise work and reductions in kernels of their own. Pooling, and an update of the weights, have to be."""
    for plan, times in estimate.runs:
        for step in plan.steps:
            kernel = step.kernel
            if not kernel or kernel.kind not in ("elementwise", "reduction"):
                continue
            if any(is_indexed(op) or "window_dimensions" in op.params for op in kernel.ops):
                continue
            read_arguments = {array.tensor.shape for array in step.group.reads if not array.maker}
            if not any(array.is_result and array.tensor.shape in read_arguments for array in step.group.writes):
                yield Waste(kernel.root, kernel.memory_seconds * times, kernel.hbm_bytes * times, times, kernel.kind)
