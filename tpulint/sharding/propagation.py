"""Spreads the shardings that the program states to all its arrays, forwards and backwards, as the compiler does."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tpulint.ir.control_flow import linked_pairs
from tpulint.ir.program import Block, Op, Spec, Tensor
from tpulint.sharding.factors import BROADCASTS, CONTRACTS, PASSES_THROUGH, Factors, Letters, factors_of, letters
from tpulint.sharding.mesh import Layout, Part, Parts, layout_of


class _Tie(NamedTuple):
    factors: Factors
    arrays: tuple[tuple[Tensor, Letters], ...]
    """Whose sharding wins first: the results, then the operands by size."""
    full_size: int
    """A smaller array is broadcast."""


class Propagation:
    def __init__(self, body: Block, pins: Mapping[int, Spec], alike: Sequence[tuple[Tensor, Tensor]]) -> None:
        self._pins = dict(pins)
        self.factors: dict[int, Factors | None] = {}
        """By the id of an op."""
        self._ties = [*(_same(*pair) for pair in alike), *self._ties_in(body)]
        self._layouts = {key: layout_of(spec) for key, spec in self._pins.items()}
        self._touching: dict[int, list[int]] = defaultdict(list)
        for number, tie in enumerate(self._ties):
            for tensor, _ in tie.arrays:
                self._touching[tensor.id].append(number)
        for stage in (PASSES_THROUGH, CONTRACTS, BROADCASTS):
            self._settle(stage)

    def layout(self, tensor: Tensor) -> Layout:
        return self._layouts.get(tensor.id) or ((),) * len(tensor.shape)

    def _ties_in(self, block: Block) -> Iterator[_Tie]:
        for op in block.ops:
            if op.primitive == "shard_map":
                yield from self._manual_ties(op)
                continue
            for outer, inner in linked_pairs(op):
                yield _same(outer, inner)
            for body in op.bodies:
                yield from self._ties_in(body)
            factors = self.factors[id(op)] = None if op.bodies else factors_of(op)
            if factors and op.primitive == "optimization_barrier":
                yield from map(_same, op.outputs, op.inputs)
            elif factors:
                operands = sorted(zip(op.inputs, factors.inputs), key=lambda operand: -operand[0].size)
                arrays = tuple(each for each in (*zip(op.outputs, factors.outputs), *operands) if each[0].shape)
                is_broadcasting = factors.stage == PASSES_THROUGH and not factors.shifted and len(op.outputs) == 1
                is_broadcasting &= op.primitive not in ("dynamic_update_slice", "stack")
                if len(arrays) > 1:
                    yield _Tie(factors, arrays, op.outputs[0].size * is_broadcasting)

    def _manual_ties(self, op: Op) -> Iterator[_Tie]:
        self._pins.update((tensor.id, spec) for tensor, spec in zip(op.outputs, op.params["out_specs"]))
        for tensor, spec in zip(op.inputs, op.params["in_specs"]):
            stated = tensor._replace(id=-len(self._pins) - 1)
            self._pins[stated.id] = spec
            yield _same(stated, tensor)

    def _settle(self, stage: int) -> None:
        """In the program's order, and what passes through before what contracts."""
        waiting = {n for key in self._layouts for n in self._touching[key] if self._ties[n].factors.stage <= stage}
        queue = sorted((self._ties[number].factors.stage, number) for number in waiting)
        while queue:
            _, number = heapq.heappop(queue)
            for changed in self._spread(self._ties[number], stage):
                for other in self._touching[changed]:
                    if other not in waiting and self._ties[other].factors.stage <= stage:
                        waiting.add(other)
                        heapq.heappush(queue, (self._ties[other].factors.stage, other))
            waiting.remove(number)

    def _spread(self, tie: _Tie, stage: int) -> Iterator[int]:
        """Yields the ids of the arrays that it splits further."""
        split: dict[int, Parts] = {}
        for tensor, own in tie.arrays:
            if tensor.id in self._layouts and (stage == BROADCASTS or tensor.size >= tie.full_size):
                for factor, parts in tie.factors.spread(own, self._layouts[tensor.id]):
                    if parts[: len(split.get(factor, ()))] == split.get(factor, ()):
                        split[factor] = parts
        ranks = {factor: rank for rank, factor in enumerate(split)}
        for tensor, own in tie.arrays if split else ():
            layout, pin = list(self.layout(tensor)), self._pins.get(tensor.id)
            axes = sorted((ranks[own[a][0]], a) for a in range(len(own)) if own[a] and own[a][0] in split)
            for _, axis in axes:
                old, new = layout[axis], tie.factors.joined(own[axis], split)
                if len(new) > len(old) and new[: len(old)] == old and (pin is None or pin[axis] is None):
                    layout[axis] = free_prefix(new, {part for parts in layout for part in parts} - set(old))
                    while len(layout[axis]) > len(old) and _outgrows(layout[axis], tensor.shape[axis]):
                        layout[axis] = layout[axis][:-1]
            if tuple(layout) != self.layout(tensor):
                self._layouts[tensor.id] = tuple(layout)
                yield tensor.id


def _outgrows(parts: Parts, size: int) -> bool:
    """Whether the last part would split what is already one element."""
    for part in parts[:-1]:
        size = -(-size // part.size)
    return size <= 1


def free_prefix(parts: Parts, taken: set[Part]) -> Parts:
    return parts[: next((index for index, part in enumerate(parts) if part in taken), len(parts))]


def _same(outer: Tensor, inner: Tensor) -> _Tie:
    own = letters(len(inner.shape))
    stacked = ((),) * (len(outer.shape) - len(inner.shape)) + own
    return _Tie(Factors((stacked,), (own,)), ((outer, stacked), (inner, own)), 0)
