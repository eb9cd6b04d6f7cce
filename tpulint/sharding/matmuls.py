"""Divides a matmul among the devices as XLA's SPMD partitioner does, given the shardings of its arrays.

It groups the devices along dimensions on which two arrays agree, and divides each group's smaller matmul likewise.
Mostly it asks only that they are split equally many ways, since shards are cheap to swap between devices.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tpulint.ir.program import Op
from tpulint.sharding.factors import Factors
from tpulint.sharding.mesh import Parts, ways

Division = dict[int, Parts]
"""By factor."""


class _Array(NamedTuple):
    split: Division
    size: float
    """Of what the group holds between its devices."""

    def over(self, factors: Iterable[int]) -> Division:
        return {factor: self.split[factor] for factor in factors if factor in self.split}

    @property
    def shard_size(self) -> float:
        return self.size / _ways(self.split)


def _parts(split: Division) -> Parts:
    return tuple(part for parts in split.values() for part in parts)


def _ways(split: Division) -> int:
    return ways(_parts(split))


def divide_matmul(op: Op, factors: Factors, splits: list[Division], devices: Parts) -> Division:
    """`splits` are those of the two operands and the result."""
    arrays = (_Array(split, tensor.size) for split, tensor in zip(splits, (*op.inputs[:2], op.outputs[0])))
    own = ({f for dimension in letters for f in dimension} for letters in (*factors.inputs[:2], factors.outputs[0]))
    matmul = _Matmul(*own)
    return matmul.divide(matmul.with_rows_kept(tuple(arrays)), devices)


class _Matmul:
    def __init__(self, left: set[int], right: set[int], result: set[int]) -> None:
        self._factors = left, right, result
        self._batch, self._summed = sorted(left & right & result), sorted((left & right) - result)
        self._rows = sorted((left & result) - right), sorted((right & result) - left)

    def with_rows_kept(self, arrays: tuple[_Array, ...]) -> tuple[_Array, ...]:
        """A result that wants its sum scattered over rows which are split already is first made with those rows."""
        left, right, result = arrays
        shared, summed = self._batch + self._summed, _parts(left.over(self._summed))
        ours = left.over(self._batch + self._rows[0]) | right.over(self._rows[1])
        differing = [factor for factor in ours | result.split if ours.get(factor) != result.split.get(factor)]
        if left.over(shared) != right.over(shared) or len(differing) != 1 or len(set(_parts(ours))) < len(_parts(ours)):
            return arrays
        holders = [array.size for array in (left, right) if differing[0] in array.split]
        is_kept = holders and result.size <= max(holders) and result.split.get(differing[0]) == summed
        return (left, right, result._replace(split=ours)) if is_kept else arrays

    def divide(self, arrays: tuple[_Array, ...], devices: Parts) -> Division:
        if not any(array.split for array in arrays):
            return {}
        for is_exact in (True, False):
            for attempt in (self._by_batch, self._by_rows, self._by_sum, self._by_one_operand):
                if group := attempt(arrays, devices, is_exact):
                    rest = tuple(part for part in devices if part not in _parts(group))
                    inner = self.divide(self._within(arrays, group, rest), rest)
                    return {factor: group.get(factor, ()) + inner.get(factor, ()) for factor in group | inner}
        return arrays[2].split

    def _within(self, arrays: tuple[_Array, ...], group: Division, rest: Parts) -> tuple[_Array, ...]:
        """The arrays as one group of devices holds them."""
        held: list[_Array] = []
        for array, factors in zip(arrays, self._factors):
            own = {factor: parts for factor, parts in group.items() if factor in factors}
            split = {factor: parts for factor, parts in array.split.items() if factor not in group}
            is_result = len(held) == len(arrays) - 1
            if ways(rest) % _ways(split) == 0:
                split = _moved_to_idle(split, _parts(group), rest, takes_all=not own and not is_result)
            elif is_result and not own and _cuts_across(split, _parts(group)) and all(each.split for each in held):
                split = {}
            else:
                split = {factor: tuple(p for p in parts if p in rest) for factor, parts in split.items()}
            held.append(_Array({factor: parts for factor, parts in split.items() if parts}, array.size / _ways(own)))
        return tuple(held)

    def _by_batch(self, arrays: tuple[_Array, ...], devices: Parts, is_exact: bool) -> Division:
        left, right, result = (array.over(self._batch) for array in arrays)
        if left == right and _ways(left) in (ways(devices), _ways(result)):
            return left
        if _ways(result) not in (_ways(left), _ways(right)):
            return {}

        def can_follow(array: _Array, rows: list[int]) -> bool:
            if not array.split or array.over(self._batch) == result:
                return True
            more = _ways(result) / _ways(array.over(self._batch))
            has_idle = more >= 1 and ways(devices) // _ways(array.split) % more == 0
            return not is_exact and (has_idle or more in (_ways(array.over(rows)), _ways(array.over(self._summed))))

        return result if _ways(result) == ways(devices) or all(map(can_follow, arrays, self._rows)) else {}

    def _by_rows(self, arrays: tuple[_Array, ...], devices: Parts, is_exact: bool) -> Division:
        """One operand keeps its rows, and the other is gathered."""
        ours, wanted = [arrays[side].over(self._rows[side]) for side in (0, 1)], list(map(arrays[2].over, self._rows))
        sides = [side for side in (0, 1) if _ways(ours[side]) == _ways(wanted[side]) > 1]
        if sides:
            side = min(reversed(sides), key=lambda side: _ways(ours[side]) * arrays[1 - side].shard_size)
            group = wanted[side]
        else:
            side = 0 if ours[0] and wanted[0] else 1
            group = _equally_split(wanted[side], ours[side])
        return group if not is_exact or group == arrays[side].over(group) else {}

    def _by_sum(self, arrays: tuple[_Array, ...], devices: Parts, is_exact: bool) -> Division:
        smaller, larger = (a.over(self._summed) for a in sorted(arrays[:2], key=lambda array: array.shard_size))
        if _ways(smaller) == _ways(larger) and (smaller == larger or not is_exact):
            return larger
        group = _equally_split(larger, smaller)
        return group if not is_exact or all(smaller[factor] == parts for factor, parts in group.items()) else {}

    def _by_one_operand(self, arrays: tuple[_Array, ...], devices: Parts, is_exact: bool) -> Division:
        """What is left when no two arrays agree."""
        result = arrays[2]
        for factors in (self._batch, *self._rows):
            if _ways(result.over(factors)) == ways(devices):
                return result.split
        for ours, other in (arrays[1::-1], arrays[:2]):
            is_cheaper_to_sum = not result.split and not other.split and ours.size > result.size
            if is_cheaper_to_sum and _ways(ours.over(self._summed)) == ways(devices):
                return ours.split
        return {}


def _equally_split(ours: Division, theirs: Division) -> Division:
    return {factor: parts for factor, parts in ours.items() if ways(parts) == ways(theirs.get(factor, ()))}


def _cuts_across(split: Division, taken: Parts) -> bool:
    """Whether a dimension is split both within the groups and between them."""
    return any(0 < sum(part in taken for part in parts) < len(parts) for parts in split.values())


def _moved_to_idle(split: Division, taken: Parts, rest: Parts, *, takes_all: bool) -> Division:
    """What the groups' own parts split goes to parts over which the array is only copied."""
    idle, moved = [part for part in rest if part not in _parts(split)], {}
    for factor, parts in split.items():
        if takes_all and set(parts) == set(taken):
            moved[factor] = tuple(idle)
            continue
        kept = []
        for part in parts:
            kept.append(next(each for each in idle if each.size == part.size) if part in taken else part)
            idle = [each for each in idle if each != kept[-1]]
        moved[factor] = tuple(kept)
    return moved
