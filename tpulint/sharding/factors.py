"""Says which dimensions of an op's operands and results are one and the same, as an einsum's letters do."""

import math
from collections.abc import Callable, Iterable
from itertools import count, takewhile
from typing import NamedTuple

from tpulint.ir.indexing import window
from tpulint.ir.matmul import free_axes
from tpulint.ir.pallas import kernel_of
from tpulint.ir.primitives import kind_of, primitive_of
from tpulint.ir.program import Op, Tensor
from tpulint.sharding.mesh import Layout, Parts, ways

Dimension = tuple[int, ...]
"""Its factors, major first. Only a reshape has several. With none, the dimension must be whole on each device."""
Letters = tuple[Dimension, ...]


class Factors(NamedTuple):
    inputs: tuple[Letters, ...]
    outputs: tuple[Letters, ...]
    sizes: tuple[int, ...] = ()
    """Of a reshape's factors."""
    shifted: frozenset[int] = frozenset()
    """Along these the data moves between devices, as in a slice of a split dimension."""
    whole: frozenset[int] = frozenset()
    """A sharding passes along these, but the op needs them whole, as a sort does."""

    def kept(self) -> set[int]:
        """Those that the results have. The op sums over the rest."""
        return {factor for letters in self.outputs for dimension in letters for factor in dimension}

    def spread(self, letters: Letters, layout: Layout) -> Iterable[tuple[int, Parts]]:
        """A layout's parts, by factor."""
        for factors, parts in zip(letters, layout):
            if parts and not self.sizes:
                yield from ((factor, parts) for factor in factors)
            elif parts:
                for factor in factors:
                    taken = 0
                    while taken < len(parts) and self.sizes[factor] % ways(parts[: taken + 1]) == 0:
                        taken += 1
                    if taken:
                        yield factor, parts[:taken]
                    if ways(parts[:taken]) < self.sizes[factor]:
                        break
                    parts = parts[taken:]

    def joined(self, factors: Dimension, split: dict[int, Parts]) -> Parts:
        parts: Parts = ()
        for factor in factors:
            parts += split.get(factor, ())
            if not self.sizes or ways(split.get(factor, ())) < self.sizes[factor]:
                break
        return parts

    def on_both_sides(self, split: dict[int, Parts]) -> dict[int, Parts]:
        """What a reshape can keep. Merged axes keep the minor one's split only if the major one is split to the end."""
        dimensions = [each for letters in (*self.inputs, *self.outputs) for each in letters if len(each) > 1]
        lost = {f for each in dimensions for f in each if not set(split.get(f, ())) <= set(self.joined(each, split))}
        return self.on_both_sides({f: parts for f, parts in split.items() if f not in lost}) if lost else split


def letters(rank: int, factor_of: Callable[[int], int | None] = lambda axis: axis) -> Letters:
    return tuple(() if (factor := factor_of(axis)) is None else (factor,) for axis in range(rank))


def _by_place(tensor: Tensor, places: dict[int, int]) -> Letters:
    return letters(len(tensor.shape), places.get)


def factors_of(op: Op) -> Factors | None:
    """None for an op that is not known to split."""
    if not op.outputs:
        return None
    rule = _RULES.get(primitive_of(op).splits_as or kind_of(op))
    return rule(op) if rule else None


def guessed_factors(op: Op) -> Factors:
    """For an op with no rule: the leading sizes that all its arrays share are taken for a batch."""
    shapes = [tensor.shape for tensor in (*op.inputs, *op.outputs) if tensor.shape]
    shared = sum(1 for _ in takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes)))
    places = {axis: axis for axis in range(shared)}
    return Factors(tuple(_by_place(t, places) for t in op.inputs), tuple(_by_place(t, places) for t in op.outputs))


def _aligned(op: Op, whole: Iterable[int] = ()) -> Factors:
    """Every array has the result's dimensions, or 1 in place of some, or is a scalar."""
    shape, kept_whole = op.outputs[0].shape, set(whole)

    def of(tensor: Tensor) -> Letters:
        if len(tensor.shape) > len(shape):
            return letters(len(tensor.shape), lambda axis: axis if axis < len(shape) else None)
        return tuple(() if size == 1 or a in kept_whole else (a,) for a, size in enumerate(tensor.shape))

    return Factors(tuple(map(of, op.inputs)), tuple(map(of, op.outputs)))


def _pairwise(op: Op) -> Factors:
    starts = [sum(len(tensor.shape) for tensor in op.outputs[:index]) for index in range(len(op.outputs))]
    each = tuple(letters(len(t.shape), start.__add__) for t, start in zip(op.outputs, starts))
    return Factors(each + tuple(_by_place(t, {}) for t in op.inputs[len(each) :]), each)


def _resized(op: Op) -> Factors:
    before, after = op.inputs[0].shape, op.outputs[0].shape
    changed = {axis for axis, (old, new) in enumerate(zip(before, after)) if old != new}
    if op.primitive in ("dynamic_slice", "tile"):
        return _aligned(op, changed)
    return _aligned(op)._replace(shifted=frozenset(changed.union(op.params.get("dimensions", ()))))


def _exchanged(op: Op) -> Factors | None:
    """A collective that the user wrote."""
    before, after = op.inputs[0].shape, op.outputs[0].shape
    if len(op.inputs) > 1 or len(before) != len(after):
        return None
    return _aligned(op, (axis for axis, (old, new) in enumerate(zip(before, after)) if old != new))


def _updated(op: Op) -> Factors:
    whole, part = (tensor.shape for tensor in op.inputs[:2])
    operand, update = letters(len(whole)), letters(len(whole), lambda axis: axis if part[axis] == whole[axis] else None)
    return Factors((operand, update, *[()] * (len(op.inputs) - 2)), (operand,))


def _stacked(op: Op) -> Factors:
    pieces, axis = (op.inputs if op.primitive == "stack" else op.outputs), op.params.get("axis", 0)
    each = letters(len(pieces[0].shape))
    sides = (each,) * len(pieces), ((*each[:axis], (), *each[axis:]),)
    return Factors(*sides) if op.primitive == "stack" else Factors(sides[1], sides[0])


def _along(op: Op) -> Factors:
    axis = op.params.get("dimension", op.params.get("axis", op.params.get("reduction_dimension", -1)))
    axis %= max(1, len(op.outputs[0].shape))
    if op.inputs[0].shape == op.outputs[0].shape and sum(size > 1 for size in op.outputs[0].shape) > 1:
        return _aligned(op)._replace(whole=frozenset([axis]))
    return _aligned(op, [axis])


def _transposed(op: Op) -> Factors:
    order = op.params["permutation"]
    return Factors((letters(len(order)),), (letters(len(order), order.__getitem__),))


def _broadcast(op: Op) -> Factors:
    places = dict(enumerate(op.params.get("broadcast_dimensions", ())))
    inputs = (_by_place(t, {a: places[a] for a in places if t.shape[a] > 1}) for t in op.inputs[:1])
    return Factors((*inputs, *[()] * (len(op.inputs) - 1)), (letters(len(op.outputs[0].shape)),))


def _generated(op: Op) -> Factors:
    """Random numbers: the keys' dimensions lead."""
    ranks = [len(tensor.shape) for tensor in (*op.inputs, *op.outputs)]
    shared = 0 if primitive_of(op).fuses_as == "alone" else min(ranks)
    inputs = tuple(letters(len(t.shape), lambda axis: axis if axis < shared else None) for t in op.inputs)
    return Factors(inputs, tuple(letters(len(t.shape)) for t in op.outputs))


def _reshaped(op: Op) -> Factors:
    # An empty array has nothing to split, and its two shapes need not correspond.
    sides = [[size * bool(tensor.size) for size in tensor.shape] for tensor in (op.inputs[0], op.outputs[0])]
    found: list[list[list[int]]] = [[[] for _ in side] for side in sides]
    sizes: list[int] = []
    while all(axes := [next(([a] for a, size in enumerate(side) if size > 1), []) for side in sides]):
        (old,), (new,) = axes
        common = math.gcd(sides[0][old], sides[1][new])
        if common > 1:
            for side, dimensions, axis in zip(sides, found, (old, new)):
                side[axis] //= common
                dimensions[axis].append(len(sizes))
            sizes.append(common)
            continue
        # As in [6, 4] to [4, 6]: nothing more corresponds until the two sides meet again.
        products = [1, 1]
        while products[0] == 1 or products[0] != products[1]:
            behind = products[0] > products[1]
            axis = next(a for a, size in enumerate(sides[behind]) if size > 1)
            products[behind] *= sides[behind][axis]
            sides[behind][axis] = 1
    before, after = (tuple(map(tuple, side)) for side in found)
    # Where it only adds or drops axes of 1, an uneven split passes too.
    is_plain = sizes == [size for size in op.inputs[0].shape if size > 1] == [n for n in op.outputs[0].shape if n > 1]
    return Factors((before, *[()] * (len(op.inputs) - 1)), (after,), sizes=() if is_plain else tuple(sizes))


def _reduced(op: Op) -> Factors:
    axes = op.params.get("axes", op.params.get("dimensions"))
    if axes is None:
        return _aligned(op) if "window_dimensions" in op.params else _along(op)
    rank = len(op.inputs[0].shape)
    kept = tuple((axis,) for axis in range(rank) if axis not in axes)
    return Factors(tuple(letters(len(t.shape)) for t in op.inputs), (kept,) * len(op.outputs))


def _product(op: Op) -> Factors:
    (contracted, batched), rank = op.params["dimension_numbers"], len(op.outputs[0].shape)
    # A ragged dot's groups are a leading axis of the weights, or of their gradient.
    groups = (), op.params.get("group_dimensions", ())
    free = [free_axes(*each) for each in zip(op.inputs, contracted, batched, groups)]
    start = rank - len(free[0]) - len(free[1])
    operands = []
    for tensor, summed, batch, own in zip(op.inputs, contracted, batched, free):
        places = [*zip(batch, range(rank)), *zip(own, range(start, rank)), *zip(summed, count(rank))]
        operands.append(_by_place(tensor, dict(places)))
        start += len(own)
    return Factors((*operands, *(_by_place(t, {}) for t in op.inputs[2:])), (letters(rank),))


def _convolved(op: Op) -> Factors:
    arrays = (*op.inputs, op.outputs[0])
    image, kernel, out = op.params["dimension_numbers"]
    # Each factor as its axis in the image, the kernel and the result.
    batch, summed, features = (image[0], None, out[0]), (image[1], kernel[1], None), (None, kernel[0], out[1])
    axes: list[tuple[int | None, ...]] = [batch, summed, features]
    if op.params["feature_group_count"] > 1:
        axes = [batch, (image[1], kernel[0], out[1])]
    elif op.params["batch_group_count"] > 1:
        axes = [summed, (image[0], kernel[0], out[1])]
    shifted = set()
    for across, within, made in zip(image[2:], kernel[2:], out[2:]):
        # A kernel's gradient has a window as large as the image, and sums over it.
        slides = arrays[2].shape[made] >= arrays[1].shape[within]
        if min(arrays[2].shape[made], arrays[1].shape[within]) > 1:
            shifted.add(len(axes))
        axes.append((across, None, made) if slides else (across, within, None))
    found = [
        _by_place(tensor, {axis: factor for factor, axis in enumerate(own) if axis is not None})
        for tensor, own in zip(arrays, zip(*axes))
    ]
    return Factors(tuple(found[:2]), (found[2],), shifted=frozenset(shifted))


def _indexed(op: Op) -> Factors:
    """The operand's factors are its axes. Those of the indices follow, but for any that it is batched with."""
    (operand, indices, *_), is_gather = op.inputs, kind_of(op) == "gather"
    rows = op.outputs[0] if is_gather else op.inputs[2]
    in_window = op.params["offset_dims" if is_gather else "update_window_dims"]
    paired = op.params["start_indices_batching_dims" if is_gather else "scatter_indices_batching_dims"]
    of_index = {axis: len(operand.shape) + axis for axis in range(len(indices.shape) - 1)}
    of_index |= dict(zip(paired, op.params["operand_batching_dims"]))
    spans = window(op)
    partial = {axis for axis, size in spans.items() if size < operand.shape[axis]}
    of_row = {place: axis for place, axis in zip(in_window, spans) if axis not in partial}
    of_row |= dict(zip(free_axes(rows, in_window), of_index.values()))
    table = letters(len(operand.shape), lambda axis: None if is_gather and axis in partial else axis)
    index, row = _by_place(indices, of_index), _by_place(rows, of_row)
    return Factors((table, index), (row,)) if is_gather else Factors((table, index, row), (table,))


def _over_matrices(op: Op) -> Factors:
    rank, whole = len(op.inputs[0].shape), len(op.params["fft_lengths"]) if op.primitive == "fft" else 2
    leading = max(0, rank - whole)
    return _aligned(op, range(leading, leading + whole))


def _over_grid(op: Op) -> Factors:
    """A Pallas kernel splits along those axes of its grid that step through every one of its results."""
    kernel = kernel_of(op)
    assert kernel
    steps = {window.operand: window.grid_axes for window in kernel.windows}
    arrays, inputs = op.inputs + op.outputs, len(op.inputs)
    shared = set.intersection(*(set(steps.get(place, ())) for place in range(inputs, len(arrays))))
    found = tuple(
        _by_place(tensor, {axis: of for axis, of in enumerate(steps.get(place, ())) if of is not None and of in shared})
        for place, tensor in enumerate(arrays)
    )
    return Factors(found[:inputs], found[inputs:])


_RULES: dict[str, Callable[[Op], Factors | None]] = {
    "elementwise": _aligned,
    "marker": _pairwise,
    "collective": _exchanged,
    "reshape": _reshaped,
    "transpose": _transposed,
    "broadcast": _broadcast,
    "slice": _resized,
    "concatenate": _resized,
    "reduction": _reduced,
    "sort": _along,
    "matmul": _product,
    "gather": _indexed,
    "scatter": _indexed,
    "random": _generated,
    "pallas": _over_grid,
    "convolution": _convolved,
    "update": _updated,
    "stack": _stacked,
    "matrices": _over_matrices,
}
"""By a primitive's `splits_as`, or else its kind."""
