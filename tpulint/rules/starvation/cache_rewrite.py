import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.schedule import Schedule
from tpulint.cost.waste import Waste
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import has_trait, is_backward, kind_of
from tpulint.ir.program import Op, Program, Tensor
from tpulint.ir.traversal import makers_in
from tpulint.rules.base import Rule, Subject
from tpulint.rules.starvation.step_share import THRESHOLDS, Wording, line_problem, worst_lines

_LEAST_BYTES = 2**18
_FEWEST_POSITIONS = 32
_MOST_OPS = 16
_BLENDING = ("add", "mul", "select_n")
_CACHE = re.compile(r"(?i)cache|buffer|memory|history|queue")
_WORDS = {
    "blend": (
        "a one-hot blend rewrites all of {cache} to change one position",
        "write that position with `jax.lax.dynamic_update_slice` or `.at[...].set`",
    ),
    "shift": (
        "a shift rewrites all of {cache} to add a few positions",
        "keep it as a ring, and write at `position % length` with `jax.lax.dynamic_update_slice`",
    ),
}


class Rewrite(NamedTuple):
    op: Op
    cache: Tensor
    how: str
    mask: Op | None = None


class _Block:
    def __init__(self, schedule: Schedule) -> None:
        self._block, self._makers = schedule.block, makers_in(schedule.block)

    def rewrites(self) -> Iterator[Rewrite]:
        pending = [tensor for tensor in self._block.outputs if tensor.data_bytes >= _LEAST_BYTES]
        for result in pending:
            op = self._makers.get(self._viewed(result).id)
            if not op or is_backward(op):
                continue
            if found := self._blend(op) or self._shift(op):
                yield found
            elif kind_of(op) == "concatenate" or op.primitive == "dynamic_update_slice":
                # The layers' caches may be stacked again, and a rolled one has its end set.
                pending += (tensor for tensor in op.inputs if tensor.data_bytes >= _LEAST_BYTES)
            elif kind_of(op) == "scatter":
                pending.append(op.inputs[0])

    def _viewed(self, tensor: Tensor) -> Tensor:
        while (op := self._makers.get(tensor.id)) and op.inputs and op.inputs[0].size == tensor.size:
            if kind_of(op) not in ("marker", "reshape") and op.primitive not in (
                "broadcast_in_dim",
                "convert_element_type",
            ):
                break
            tensor = op.inputs[0]
        return tensor

    def _stored(self, tensor: Tensor) -> Tensor | None:
        """The block's input that it is, or is a part of."""
        while (op := self._makers.get((tensor := self._viewed(tensor)).id)) and kind_of(op) == "slice":
            tensor = op.inputs[0]
        return tensor if tensor in self._block.inputs else None

    def _blend(self, last: Op) -> Rewrite | None:
        size, pending, whole, small = last.outputs[0].size, list(last.outputs), [], []
        for tensor in map(self._viewed, pending):
            op = self._makers.get(tensor.id)
            if tensor.size < size:
                small.append(tensor)
            elif op and len(pending) <= _MOST_OPS and (op.primitive in _BLENDING or _spreads(op)):
                pending += op.inputs
            elif op and (op.primitive in ("eq", "ne") or kind_of(op) == "broadcast"):
                small.append(tensor)
            else:
                whole.append(tensor)
        if last.primitive not in _BLENDING or len(set(whole)) != 1 or not (cache := self._stored(whole[0])):
            return None
        mask = next(filter(None, (self._one_hot(tensor, _MOST_OPS // 2) for tensor in small)), None)
        return Rewrite(last, cache, "blend", mask) if mask else None

    def _one_hot(self, tensor: Tensor, depth: int) -> Op | None:
        """The comparison of positions with one of them, from which it is made."""
        op = self._makers.get(tensor.id)
        if not op or not depth:
            return None
        if op.primitive in ("eq", "ne"):
            sources = [self._makers.get(self._unspread(each).id) for each in op.inputs]
            lengths = [each.params["length"] for each in sources if each and each.primitive == "iota"]
            return op if len(lengths) == 1 and lengths[0] >= _FEWEST_POSITIONS else None
        is_kept = has_trait(op, "keeps values") or op.primitive in ("broadcast_in_dim", "sub", "not")
        return next(filter(None, (self._one_hot(each, depth - 1) for each in op.inputs)), None) if is_kept else None

    def _unspread(self, tensor: Tensor) -> Tensor:
        op = self._makers.get((tensor := self._viewed(tensor)).id)
        return self._unspread(op.inputs[0]) if op and op.primitive == "broadcast_in_dim" else tensor

    def _shift(self, join: Op) -> Rewrite | None:
        if join.primitive != "concatenate":
            return None
        kept, result = max(join.inputs, key=lambda tensor: tensor.size), join.outputs[0]
        cut = self._makers.get(kept.id)
        if not cut or kind_of(cut) != "slice" or cut.inputs[0].shape != result.shape:
            return None
        cache = self._stored(kept)
        return (
            Rewrite(join, cache, "shift")
            if cache and (result.size - kept.size) * _FEWEST_POSITIONS <= result.size
            else None
        )


def _spreads(op: Op) -> bool:
    return op.primitive == "broadcast_in_dim" or (op.primitive == "dot_general" and matmul_of(op).k == 1)


def _is_state(cache: Tensor, program: Program) -> bool:
    """Editing one column of some logits looks the same."""
    if not (argument := program.arguments.get(cache.id)):
        return len(cache.shape) > 1
    is_kept = cache.id in program.donated or argument.fed_back or bool(_CACHE.search(argument.name))
    return is_kept or len(cache.shape) > 3


def _waste(rewrite: Rewrite, schedule: Schedule, times: int, timeline: Timeline) -> Waste:
    """A matmul that the rewrite is fused with would still read the cache."""
    size = rewrite.op.outputs[0].data_bytes
    kernels = [
        slot.kernel for slot in schedule.slots if slot.kernel and any(op is rewrite.op for op in slot.kernel.ops)
    ]
    own = [kernel for kernel in kernels if not kernel.has_matmul]
    passes = 2 if own else 1
    spent = sum(kernel.seconds - kernel.start_up_seconds for kernel in own or kernels)
    saved = min(spent, passes * size / timeline.chip.reached("hbm_rate"))
    return Waste(rewrite.op, saved * times, passes * size * times, times, rewrite.how, tuple(own))


def check(subject: Subject) -> Iterator[Problem]:
    timeline, program = subject.timeline, subject.program
    rewrites, wastes = {}, []
    for schedule, times in timeline.runs:
        for rewrite in _Block(schedule).rewrites():
            if _is_state(rewrite.cache, program):
                rewrites[rewrite.op.outputs] = rewrite
                wastes.append(_waste(rewrite, schedule, times, timeline))
    for line in worst_lines(wastes, subject, RULE.code):
        op, cache, how, mask = rewrites[line.worst.op.outputs]
        message, remedy = _WORDS[how]
        is_copied = cache in program.body.inputs and cache.id not in program.donated
        wording = Wording(message.format(cache=op.outputs[0]), remedy + ", and donate it" * is_copied, str(cache))
        is_elsewhere = mask and mask.frames and line_of(mask) != line_of(op)
        related = [(frame_of(mask), "the one-hot mask")] * bool(is_elsewhere)
        yield replace(line_problem(subject, line, wording, Saves(line.seconds), reason=how), related=related)


RULE = Rule(
    "TPU314", "cache-rewrite", "A whole cache is rewritten to change one position", check, thresholds=THRESHOLDS
)
