"""Rewrites each op for one device's shards, and adds the collectives that the shardings imply."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tpulint.ir.control_flow import links
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op, Program, Spec, Tensor
from tpulint.sharding.factors import Factors, Letters
from tpulint.sharding.mesh import Layout, Part, Parts, axes_of, layout_of, shard_shape, ways
from tpulint.sharding.propagation import Propagation, free_prefix
from tpulint.sharding.reassociation import merge_sums
from tpulint.sharding.resharding import Move, moves
from tpulint.sharding.splits import manual_splits, splits_of


class Partitioner:
    def __init__(
        self, program: Program, pins: Mapping[int, Spec], alike: Sequence[tuple[Tensor, Tensor]], first_free_id: int
    ) -> None:
        self.propagation = Propagation(program.body, pins, alike)
        self.unsplit: set[str] = set()
        """The primitives that had split operands, and no rule for them."""
        self._ids = itertools.count(first_free_id)
        self._weight_shapes = {tuple(sorted(tensor.shape)) for tensor in program.body.inputs}

    def shard(self, tensor: Tensor, layout: Layout | None = None) -> Tensor:
        layout = self.propagation.layout(tensor) if layout is None else layout
        return tensor._replace(shape=shard_shape(tensor.shape, layout)) if any(layout) else tensor

    def block(self, block: Block, results: Mapping[int, Layout] = {}, cause: Op | None = None) -> Block:
        """`results` has the layouts that the outputs must take, by place."""
        ops: list[Op] = []
        for op in block.ops:
            if op.primitive == "shard_map":
                self._manual(op, ops)
            elif op.bodies:
                self._control(op, ops)
            else:
                self._plain(op, ops)
        outputs = tuple(
            self._read(tensor, results[place], cause, ops) if cause and place in results else self.shard(tensor)
            for place, tensor in enumerate(block.outputs)
        )
        return merge_sums(Block(tuple(map(self.shard, block.inputs)), tuple(ops), outputs))

    def _moved(self, whole: Tensor, shard: Tensor, route: Iterable[Move], cause: Op, ops: list[Op]) -> Tensor:
        for primitive, parts, layout in route:
            result = self.shard(whole, layout)._replace(id=next(self._ids))
            params: dict[str, Any] = {"mesh_axes": axes_of(parts), "implied": True}
            # The compiler sends the sums of all the gradients together.
            params["combined"] = primitive == "psum" and tuple(sorted(whole.shape)) in self._weight_shapes
            ops.append(Op(primitive, (shard,), (result,), params, cause.frames, cause.module))
            shard = result
        return shard

    def _read(self, tensor: Tensor, wanted: Layout, reader: Op, ops: list[Op]) -> Tensor:
        layout = self.propagation.layout(tensor)
        shard = self.shard(tensor, layout)
        return shard if layout == wanted else self._moved(tensor, shard, moves(layout, wanted), reader, ops)

    def _write(self, op: Op, whole: Op, layouts: list[Layout], unreduced: Parts, ops: list[Op]) -> None:
        """Appends an op that makes its results in these layouts, and whatever takes them to their own."""
        later: list[Op] = []
        outputs = []
        for tensor, layout in zip(whole.outputs, layouts):
            own, shard = self.propagation.layout(tensor), self.shard(tensor, layout)
            if layout != own or unreduced:
                shard = shard._replace(id=next(self._ids))
                last = self._moved(tensor, shard, moves(layout, own, unreduced), whole, later)
                later.append(Op("copy", (last,), (self.shard(tensor),), {}, whole.frames, whole.module))
            outputs.append(shard)
        ops += [op._replace(outputs=tuple(outputs)), *later]

    def _plain(self, op: Op, ops: list[Op]) -> None:
        layouts = [self.propagation.layout(tensor) for tensor in (*op.outputs, *op.inputs)]
        factors = self.propagation.factors[id(op)]
        if not any(map(any, layouts)):
            ops.append(op)
            return
        if factors is None:
            self.unsplit.add(op.primitive)
            ops.append(
                op._replace(inputs=tuple(map(self.shard, op.inputs)), outputs=tuple(map(self.shard, op.outputs)))
            )
            return
        split = _agreed(op, factors, layouts)
        wanted, made = ([_layout(factors, each, split) for each in side] for side in factors[:2])
        inputs = tuple(self._read(tensor, layout, op, ops) for tensor, layout in zip(op.inputs, wanted))
        kept = {part for layout in made for parts in layout for part in parts}
        unreduced = tuple(part for parts in split.values() for part in parts if part not in kept)
        if shifted := tuple(part for factor in factors.shifted for part in split.get(factor, ())):
            unreduced = tuple(part for part in unreduced if part not in shifted)
            inputs = (self._shifted(op, inputs[0], shifted, ops), *inputs[1:])
        params = op.params
        if kind_of(op) == "gather":
            sizes = tuple(map(min, params["slice_sizes"], inputs[0].shape))
            params = {**params, "slice_sizes": sizes}
        elif kind_of(op) == "matmul":
            params = {**params, "splits": splits_of(op, wanted)}
        self._write(op._replace(inputs=inputs, params=params), op, made, unreduced, ops)

    def _shifted(self, op: Op, shard: Tensor, parts: Parts, ops: list[Op]) -> Tensor:
        """A slice along a split dimension takes its data from neighbours. A shift by a few rows sends only those."""
        before, after = op.inputs[0].size, op.outputs[0].size
        sent = min(before, after, abs(before - after) * ways(parts)) / max(1, before)
        result = shard._replace(id=next(self._ids))
        params = {"mesh_axes": axes_of(parts), "implied": True, "sent_share": sent or 1}
        ops.append(Op("ppermute", (shard,), (result,), params, op.frames, op.module))
        return result

    def _control(self, op: Op, ops: list[Op]) -> None:
        layout = self.propagation.layout

        def outside(outer: Tensor, inner: Layout) -> Layout:
            return ((),) * (len(outer.shape) - len(inner)) + inner

        wanted, made, bodies = [layout(t) for t in op.inputs], [layout(t) for t in op.outputs], []
        for body in reversed(op.bodies):
            inputs, outputs, carried = links(op, body)
            for inner, outer in inputs.items():
                wanted[outer] = outside(op.inputs[outer], layout(body.inputs[inner]))
            results = {}
            for inner, outer in outputs.items():
                rank = len(body.outputs[inner].shape)
                own = made[outer][len(made[outer]) - rank :]
                results[inner] = layout(body.inputs[carried[inner]]) if inner in carried else own
                made[outer] = outside(op.outputs[outer], results[inner])
            bodies.append(self.block(body, results, op))
        shards = tuple(self._read(tensor, each, op, ops) for tensor, each in zip(op.inputs, wanted))
        self._write(op._replace(inputs=shards, bodies=tuple(reversed(bodies))), op, made, (), ops)

    def _manual(self, op: Op, ops: list[Op]) -> None:
        """A `shard_map`'s body is one device's already. It is inlined, so that it fuses with what is around it."""
        body, stated = op.bodies[0], [layout_of(spec) for spec in op.params["in_specs"]]
        shards = tuple(self._read(tensor, layout, op, ops) for tensor, layout in zip(op.inputs, stated))
        ops += (Op("copy", (shard,), (inner,), {}, op.frames, op.module) for shard, inner in zip(shards, body.inputs))
        ops += manual_splits(body, op).ops
        for inner, outer, spec in zip(body.outputs, op.outputs, op.params["out_specs"]):
            hand_over = Op("copy", (inner,), (outer,), {}, op.frames, op.module)
            self._write(hand_over, hand_over, [layout_of(spec)], (), ops)


def _layout(factors: Factors, letters: Letters, split: dict[int, Parts]) -> Layout:
    return tuple(factors.joined(dimension, split) for dimension in letters)


def _agreed(op: Op, factors: Factors, layouts: list[Layout]) -> dict[int, Parts]:
    """How the op itself is split. A sum that all its operands have split stays so; the results decide the rest."""
    spread = [dict(factors.spread(*each)) for each in zip((*factors.outputs, *factors.inputs), layouts)]
    results, operands = spread[: len(op.outputs)], spread[len(op.outputs) :]
    kept = {factor for letters in factors.outputs for dimension in letters for factor in dimension}
    summed = [factor for own in operands for factor in own if factor not in kept]

    def claims() -> Iterator[tuple[int, Parts]]:
        for factor in summed:
            holders = [own.get(factor, ()) for own, letters in zip(operands, factors.inputs) if (factor,) in letters]
            if len(holders) > 1:
                yield factor, tuple(part for part in holders[0] if all(part in other for other in holders))
        for own in results:
            yield from own.items()
        for _, own in sorted(zip(op.inputs, operands), key=lambda operand: -operand[0].size):
            # A gather's indices are needed where its result is, and an elementwise op follows its result.
            yield from ((factor, parts) for factor, parts in own.items() if factor in summed or factors.stage)

    split: dict[int, Parts] = {}
    taken: set[Part] = set()
    for factor, parts in claims():
        old = split.get(factor, ())
        if parts[: len(old)] == old:
            split[factor] = old + free_prefix(parts[len(old) :], taken)
            taken.update(split[factor])
    return split
