"""Spreads the shardings that a program states to all its arrays, forwards and backwards, by Shardy's rules.

Where two shardings compete for an array, the first to arrive wins, so the order here is Shardy's too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum

from tpulint.ir.program import Op, Tensor
from tpulint.sharding.factors import Letters
from tpulint.sharding.mesh import Layout, Parts, common_prefix, free_prefix, layout_of, ways
from tpulint.sharding.ties import Kind, Tie, Ties


class _Stage(IntEnum):
    """What each adds to the ties that take part. It runs until nothing changes."""

    SOLE_READERS = 0
    """Elementwise ops and rearrangements, where nothing else reads their operands."""
    ALL_READERS = 1
    KEPT_DIMENSIONS = 2
    """Every op, along the dimensions that it keeps as they are. Broadcasts only backwards."""
    ALL_DIMENSIONS = 3
    BROADCASTS = 4


_LAST_CHANGE = {Kind.BROADCAST: _Stage.BROADCASTS, Kind.DYNAMIC_SLICE: _Stage.KEPT_DIMENSIONS}


class Propagation:
    def __init__(self, ties: Ties) -> None:
        self._ties = ties
        self._layouts = {key: layout_of(spec) for key, spec in (ties.seeds | ties.pins).items()}
        self._touching: dict[int, list[int]] = defaultdict(list)
        for number, tie in enumerate(ties.all):
            for tensor in (*tie.results, *tie.operands):
                self._touching[tensor.id].append(number)
        self._first_stages = list(map(self._first_stage, ties.all))
        self._stale = {number for key in self._layouts for number in self._touching[key]}
        """The ties that have not seen their arrays as they are now."""
        for stage in _Stage:
            self._settle(stage)

    def layout(self, tensor: Tensor) -> Layout:
        return self._layouts.get(self._ties.root(tensor).id) or ((),) * len(tensor.shape)

    def operand_layouts(self, op: Op) -> list[Layout]:
        """As this op sees them. Each reader of a mask or of zeros has its own."""
        return list(map(self.layout, self._ties.operands[id(op)]))

    def _first_stage(self, tie: Tie) -> _Stage:
        if tie.kind in (Kind.BROADCAST, Kind.OTHER):
            return _Stage.KEPT_DIMENSIONS
        is_shared = tie.kind is not Kind.EDGE and any(self._ties.uses[tensor.id] > 1 for tensor in tie.operands)
        return _Stage.ALL_READERS if is_shared else _Stage.SOLE_READERS

    def _settle(self, stage: _Stage) -> None:
        """One sweep in the program's order. A change goes back to the ties before it at once, the latest first."""
        for reached, tie in enumerate(self._ties.all):
            is_due = reached in self._stale or stage == _LAST_CHANGE.get(tie.kind, _Stage.ALL_DIMENSIONS)
            pending = {reached: None} if is_due else {}
            while pending:
                number, _ = pending.popitem()
                if self._first_stages[number] > stage:
                    continue
                for changed in self._spread(self._ties.all[number], stage):
                    self._stale.update(self._touching[changed])
                    pending.update((other, None) for other in self._touching[changed] if number != other <= reached)
                self._stale.discard(number)

    def _spread(self, tie: Tie, stage: _Stage) -> Iterator[int]:
        """Yields the ids of the arrays that it splits further."""
        factors, count = tie.factors, len(tie.operands)
        arrays = list(zip((*tie.operands, *tie.results), (*factors.inputs, *factors.outputs)))
        held = [dict(factors.spread(own, self._layouts.get(tensor.id, ()))) for tensor, own in arrays]
        offered = {factor for own in held for factor in own}
        if offered and tie.kind is Kind.OTHER and stage < _Stage.ALL_DIMENSIONS:
            offered &= factors.kept() - factors.shifted - factors.whole
        givers, others = held, held[:0]
        if tie.kind is Kind.BROADCAST and stage < _Stage.BROADCASTS:
            givers, others = held[count:], held[:count]
        elif tie.kind is Kind.DYNAMIC_SLICE and stage < _Stage.KEPT_DIMENSIONS:
            givers, others = held[:count], held[count:]
        split = {factor: parts for factor in offered if (parts := _agreed(factor, givers, others))}

        def precedence(factor: int) -> tuple[int, ...]:
            """Of two dimensions that want one mesh axis, that of the larger array gets it."""
            parts = split[factor]
            sources = (place for place, own in enumerate(held) if own.get(factor, ())[: len(parts)] == parts)
            size, place = min((-arrays[place][0].size, place) for place in sources)
            return size, -ways(parts) * (tie.kind is Kind.ELEMENTWISE), place, factor

        if len(split) > 1:
            split = {factor: split[factor] for factor in sorted(split, key=precedence)}
        yield from self._extend(tie, arrays[count:], split)
        if split and tie.kind is Kind.ELEMENTWISE:
            # One operand gives another no more than the result took.
            taken = dict(factors.spread(factors.outputs[0], self.layout(tie.results[0])))
            split = {f: taken.get(f, ()) if _extends(parts, taken.get(f, ())) else parts for f, parts in split.items()}
        yield from self._extend(tie, arrays[:count], split)

    def _extend(self, tie: Tie, arrays: Iterable[tuple[Tensor, Letters]], split: dict[int, Parts]) -> Iterator[int]:
        ranks = {factor: rank for rank, factor in enumerate(split)}
        for tensor, own in arrays if split else ():
            before, pin = self.layout(tensor), self._ties.pins.get(tensor.id)
            layout = list(before)
            for _, axis in sorted((ranks[own[a][0]], a) for a in range(len(own)) if own[a] and own[a][0] in split):
                old, new = layout[axis], tie.factors.joined(own[axis], split)
                if _extends(new, old) and (pin is None or pin[axis] is None):
                    taken = {part for parts in (*layout, self._ties.barred.get(tensor.id, ())) for part in parts}
                    layout[axis] = free_prefix(new, taken - set(old))
            if tuple(layout) != before:
                self._layouts[tensor.id] = tuple(layout)
                yield tensor.id


def _extends(parts: Parts, start: Parts) -> bool:
    return len(parts) > len(start) and parts[: len(start)] == start


def _agreed(factor: int, givers: list[dict[int, Parts]], others: list[dict[int, Parts]]) -> Parts:
    """The longest split that the givers offer, as far as no array contradicts it."""
    agreed: Parts = ()
    is_open = True
    for place, own in enumerate((*givers, *others)):
        parts = own.get(factor, ())
        shared = common_prefix(agreed, parts)
        if len(shared) < min(len(agreed), len(parts)):
            agreed, is_open = shared, False
        elif is_open and place < len(givers) and len(parts) > len(agreed):
            agreed = parts
    return agreed
