"""Rewrites each op for one device's shards, and adds the collectives that the shardings imply."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tpulint.ir.control_flow import links
from tpulint.ir.primitives import has_trait, kind_of
from tpulint.ir.program import Block, MeshAxis, Op, Program, Spec, Tensor
from tpulint.sharding.constants import free_arrays
from tpulint.sharding.division import division_of
from tpulint.sharding.factors import Factors, Letters
from tpulint.sharding.manual import is_manual
from tpulint.sharding.mesh import Layout, Parts, axes_of, layout_of, parts_of, shard_shape, ways
from tpulint.sharding.propagation import Propagation
from tpulint.sharding.reassociation import merge_sums
from tpulint.sharding.resharding import Move, moves
from tpulint.sharding.splits import manual_splits, splits_of
from tpulint.sharding.ties import Ties


class Partitioner:
    def __init__(
        self,
        program: Program,
        pins: Mapping[int, Spec],
        alike: Sequence[tuple[Tensor, Tensor]],
        mesh: tuple[MeshAxis, ...],
        first_free_id: int,
    ) -> None:
        self._free = free_arrays(program.body, {*pins, *(tensor.id for pair in alike for tensor in pair)})
        ties = Ties(program.body, pins, alike, self._free)
        self._propagation, self._factors, self._devices = Propagation(ties), ties.factors, parts_of(mesh)
        self.stated = ties.pins.keys()
        """The ids of the arrays whose shardings the program fixes."""
        self._made: dict[int, dict[Layout, Tensor]] = defaultdict(dict)
        """Of each free array, the forms that its readers have asked for."""
        self.unsplit: set[str] = set()
        """The primitives that had split operands, and no rule for them."""
        self._ids = itertools.count(first_free_id)
        self.added: dict[int, Layout] = {}
        """By id, the layouts of the arrays that resharding makes."""
        self._weight_shapes = {tuple(sorted(tensor.shape)) for tensor in program.body.inputs}

    def layout(self, tensor: Tensor) -> Layout:
        return next(iter(self._made.get(tensor.id, ())), None) or self._propagation.layout(tensor)

    def shard(self, tensor: Tensor, layout: Layout | None = None) -> Tensor:
        layout = self.layout(tensor) if layout is None else layout
        return tensor._replace(shape=shard_shape(tensor.shape, layout)) if any(layout) else tensor

    def _new_shard(self, whole: Tensor, layout: Layout) -> Tensor:
        shard = self.shard(whole, layout)._replace(id=next(self._ids))
        self.added[shard.id] = layout
        return shard

    def block(self, block: Block, results: Mapping[int, Layout] = {}, cause: Op | None = None) -> Block:
        """`results` has the layouts that the outputs must take, by place."""
        ops: list[Op] = []
        for op in block.ops:
            if op.primitive == "shard_map":
                self._manual(op, ops)
            elif kind_of(op) == "control":
                self._control(op, ops)
            elif not op.outputs or op.outputs[0].id not in self._free:
                self._plain(op, ops)
        outputs = tuple(
            self._read(tensor, results[place], cause, ops) if cause and place in results else self._own(tensor, ops)
            for place, tensor in enumerate(block.outputs)
        )
        return merge_sums(Block(tuple(map(self.shard, block.inputs)), tuple(ops), outputs))

    def _moved(self, whole: Tensor, shard: Tensor, route: Iterable[Move], cause: Op, ops: list[Op]) -> Tensor:
        for primitive, parts, layout in route:
            result = self._new_shard(whole, layout)
            params: dict[str, Any] = {"mesh_axes": axes_of(parts), "implied": True}
            # The compiler sends the sums of all the gradients together.
            params["combined"] = primitive == "psum" and tuple(sorted(whole.shape)) in self._weight_shapes
            ops.append(Op(primitive, (shard,), (result,), params, cause.frames, cause.module))
            shard = result
        return shard

    def _own(self, tensor: Tensor, ops: list[Op]) -> Tensor:
        maker = self._free.get(tensor.id)
        return self._make(maker, self.layout(tensor), ops) if maker else self.shard(tensor)

    def _make(self, op: Op, wanted: Layout, ops: list[Op]) -> Tensor:
        """Makes a free array as its reader wants it, so that no device has more of it than it needs."""
        (whole,), factors = op.outputs, self._factors[id(op)]
        assert factors
        forms, split = self._made[whole.id], factors.on_both_sides(dict(factors.spread(factors.outputs[0], wanted)))
        layout = _layout(factors, factors.outputs[0], split)
        if layout not in forms:
            layouts = (_layout(factors, each, split) for each in factors.inputs)
            inputs = tuple(self._read(tensor, each, op, ops) for tensor, each in zip(op.inputs, layouts))
            forms[layout] = self._new_shard(whole, layout) if forms else self.shard(whole, layout)
            ops.append(op._replace(inputs=inputs, outputs=(forms[layout],)))
        return self._moved(whole, forms[layout], moves(layout, wanted), op, ops)

    def _read(self, tensor: Tensor, wanted: Layout, reader: Op, ops: list[Op]) -> Tensor:
        if maker := self._free.get(tensor.id):
            return self._make(maker, wanted, ops)
        layout = self.layout(tensor)
        shard = self.shard(tensor, layout)
        return shard if layout == wanted else self._moved(tensor, shard, moves(layout, wanted), reader, ops)

    def _write(self, op: Op, whole: Op, layouts: list[Layout], unreduced: Parts, ops: list[Op]) -> None:
        """Appends an op that makes its results in these layouts, and whatever takes them to their own."""
        later: list[Op] = []
        outputs = []
        for tensor, layout in zip(whole.outputs, layouts):
            own, shard = self.layout(tensor), self.shard(tensor, layout)
            if layout != own or unreduced:
                shard = self._new_shard(tensor, layout)
                last = self._moved(tensor, shard, moves(layout, own, unreduced), whole, later)
                later.append(Op("copy", (last,), (self.shard(tensor),), {}, whole.frames, whole.module))
            outputs.append(shard)
        ops += [op._replace(outputs=tuple(outputs)), *later]

    def _plain(self, op: Op, ops: list[Op]) -> None:
        layouts = [*self._propagation.operand_layouts(op), *map(self.layout, op.outputs)]
        factors = self._factors[id(op)]
        if factors is None or kind_of(op) == "marker":
            if factors:
                # Each array of a barrier is split in its own way.
                layouts[: len(op.outputs)] = layouts[len(op.inputs) :]
            elif any(map(any, layouts)):
                self.unsplit.add(op.primitive)
            inputs = tuple(self._read(tensor, layout, op, ops) for tensor, layout in zip(op.inputs, layouts))
            ops.append(op._replace(inputs=inputs, outputs=tuple(map(self.shard, op.outputs))))
            return
        split = division_of(op, factors, layouts, self._devices) if any(map(any, layouts)) else {}
        wanted, made = ([_layout(factors, each, split) for each in side] for side in factors[:2])
        inputs = tuple(self._read(tensor, layout, op, ops) for tensor, layout in zip(op.inputs, wanted))
        kept = {part for layout in made for parts in layout for part in parts}
        is_sum = kind_of(op) not in ("slice", "concatenate", "reshape")
        unreduced = tuple(part for parts in split.values() for part in parts if is_sum and part not in kept)
        if shifted := tuple(part for factor in factors.shifted for part in split.get(factor, ())):
            inputs = (self._shifted(op, inputs[0], shifted, ops), *inputs[1:])
        shard = op._replace(inputs=inputs, params=_shard_params(op, inputs, wanted) if split else op.params)
        self._write(shard, op, made, unreduced, ops)

    def _shifted(self, op: Op, shard: Tensor, parts: Parts, ops: list[Op]) -> Tensor:
        """A slice along a split dimension takes its data from neighbours. A shift by a few rows sends only those."""
        before, after = op.inputs[0].size, op.outputs[0].size
        sent = min(before, after, abs(before - after) * ways(parts)) / max(1, before)
        if has_trait(op, "convolution"):
            sent = _halo_share(op, shard)
        result = shard._replace(id=next(self._ids))
        params = {"mesh_axes": axes_of(parts), "implied": True, "sent_share": sent or 1}
        ops.append(Op("ppermute", (shard,), (result,), params, op.frames, op.module))
        return result

    def _control(self, op: Op, ops: list[Op]) -> None:
        layout = self._propagation.layout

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
        """A `shard_map`'s body is inlined, so that it fuses with what is around it."""
        (whole,) = op.bodies
        body = manual_splits(whole, op) if is_manual(op) else self.block(whole)

        def outside(inner: Tensor, spec: Spec) -> Layout:
            if is_manual(op):
                return layout_of(spec)
            return tuple(manual + auto for manual, auto in zip(layout_of(spec), self.layout(inner)))

        stated = map(outside, whole.inputs, op.params["in_specs"])
        shards = tuple(self._read(tensor, layout, op, ops) for tensor, layout in zip(op.inputs, stated))
        ops += (Op("copy", (shard,), (inner,), {}, op.frames, op.module) for shard, inner in zip(shards, body.inputs))
        ops += body.ops
        for inner, outer, layout in zip(body.outputs, op.outputs, map(outside, whole.outputs, op.params["out_specs"])):
            hand_over = Op("copy", (inner,), (outer,), {}, op.frames, op.module)
            self._write(hand_over, hand_over, [layout], (), ops)


def _layout(factors: Factors, letters: Letters, split: dict[int, Parts]) -> Layout:
    return tuple(factors.joined(dimension, split) for dimension in letters)


def _shard_params(op: Op, shards: tuple[Tensor, ...], layouts: list[Layout]) -> Mapping[str, Any]:
    params = dict(op.params)
    if kind_of(op) == "gather":
        params["slice_sizes"] = tuple(map(min, params["slice_sizes"], shards[0].shape))
    elif kind_of(op) == "matmul":
        params["splits"] = splits_of(op, layouts)
    if has_trait(op, "convolution"):
        for name, axis in zip(("batch_group_count", "feature_group_count"), params["dimension_numbers"][0]):
            params[name] = -(-params[name] // ways(layouts[0][axis]))
    return params


def _halo_share(convolution: Op, shard: Tensor) -> float:
    """Of an image's shard, the rim that its neighbours need."""
    (whole, kernel), result = convolution.inputs, convolution.outputs[0]
    rims = (
        (min(kernel.shape[within], result.shape[made]) - 1) / shard.shape[across]
        for across, within, made in zip(*(axes[2:] for axes in convolution.params["dimension_numbers"]))
        if shard.shape[across] < whole.shape[across]
    )
    return float(sum(rims))
