"""Decides how an op's own work is divided, where the shardings of its arrays may disagree."""

from collections.abc import Iterator

from tpulint.ir.indexing import is_indexed
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op
from tpulint.sharding.factors import Factors
from tpulint.sharding.matmuls import Division, divide_matmul
from tpulint.sharding.mesh import Layout, Part, Parts, free_prefix, ways


def division_of(op: Op, factors: Factors, layouts: list[Layout], devices: Parts) -> Division:
    """`layouts` are those of its operands, and then of its results."""
    splits = [dict(factors.spread(*each)) for each in zip((*factors.inputs, *factors.outputs), layouts)]
    operands, results = splits[: len(op.inputs)], splits[len(op.inputs) :]
    if kind_of(op) == "matmul":
        used = {part: None for split in splits for parts in split.values() for part in parts}
        return divide_matmul(op, factors, [*operands[:2], results[0]], tuple(dict.fromkeys(devices) | used))
    division: Division = {}
    taken: set[Part] = set()
    for factor, parts in _claims(op, factors, operands, results):
        old = division.get(factor, ())
        if parts[: len(old)] == old:
            division[factor] = old + free_prefix(parts[len(old) :], taken)
            taken.update(division[factor])
    for factor in factors.whole:
        if (parts := division.pop(factor, ())) and op.primitive == "sort":
            _move_to_another_axis(op.outputs[0].shape, factor, parts, division)
    return factors.on_both_sides(division)


def _claims(op: Op, factors: Factors, operands: list[Division], results: list[Division]) -> Iterator[tuple[int, Parts]]:
    """The first to claim a mesh axis gets it. Most ops follow their results."""
    kind, kept = kind_of(op), factors.kept()
    summed = [factor for own in operands for factor in own if factor not in kept]
    if kind == "reduction" and op.inputs[0].size > op.outputs[0].size:
        yield from operands[0].items()
    if is_indexed(op) and op.inputs[0].size > (op.outputs[0] if kind == "gather" else op.inputs[2]).size:
        # The rows travel, and the table stays.
        yield from (operands if kind == "gather" else results)[0].items()
    for factor in summed:
        holders = [own.get(factor, ()) for own, letters in zip(operands, factors.inputs) if (factor,) in letters]
        if len(holders) > 1:
            yield factor, tuple(part for part in holders[0] if all(part in other for other in holders))
    for own in results:
        yield from own.items()
    for _, own in sorted(zip(op.inputs, operands), key=lambda operand: -operand[0].size):
        yield from (each for each in own.items() if each[0] in summed or kind in ("gather", "scatter", "slice"))


def _move_to_another_axis(shape: tuple[int, ...], sorted_axis: int, parts: Parts, division: Division) -> None:
    """So that each device sorts a share of the rows, and none gathers them all."""
    for axis, size in enumerate(shape):
        if axis != sorted_axis and size % ways(division.get(axis, ()) + parts) == 0:
            division[axis] = division.get(axis, ()) + parts
            return
