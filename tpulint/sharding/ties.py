"""A program as Shardy, XLA's sharding propagation, sees it: ties between arrays, in the order of the lowered code."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tpulint.ir.control_flow import links
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op, Spec, Tensor
from tpulint.ir.traversal import makers_in
from tpulint.sharding.factors import Factors, Letters, factors_of, guessed_factors, letters
from tpulint.sharding.manual import boundary_factors, is_manual
from tpulint.sharding.mesh import Parts, parts_of


class Kind(Enum):
    """It decides how early a sharding passes, and which way."""

    EDGE = auto()
    """Into or out of a loop, a branch or a barrier."""
    ELEMENTWISE = auto()
    REARRANGEMENT = auto()
    DYNAMIC_SLICE = auto()
    BROADCAST = auto()
    OTHER = auto()


class Tie(NamedTuple):
    kind: Kind
    factors: Factors
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]


class Ties:
    """Arrays that only the lowered code has, such as an operand that is broadcast, have negative ids."""

    def __init__(
        self, body: Block, pins: Mapping[int, Spec], alike: Sequence[tuple[Tensor, Tensor]], free: Container[int]
    ) -> None:
        self.all: list[Tie] = []
        self.pins = dict(pins)
        self.seeds: dict[int, Spec] = {}
        """Stated shardings that may yet be split further, such as a jit's `out_shardings`."""
        self.barred: dict[int, Parts] = {}
        """What an array may take no more of."""
        self.uses: Counter[int] = Counter()
        self.factors: dict[int, Factors | None] = {}
        """By the id of an op."""
        self.operands: dict[int, tuple[Tensor, ...]] = {}
        """By the id of an op, the arrays here that it reads."""
        self._free, self._ids = free, itertools.count(-1, -1)
        self._results = {tensor.id for tensor in body.outputs}
        self._aliases: dict[int, int] = {}
        self._edge_ends: set[int] = set()
        self._constrained: dict[int, Tensor] = {}
        self._add_block(body)
        self.uses.update(self.root(tensor).id for tensor in body.outputs)
        for pair in alike:
            self._tie_alike(Kind.EDGE, [self.root(pair[1])], self.root(pair[0]))

    def root(self, tensor: Tensor) -> Tensor:
        """The array of which this is only another name."""
        return tensor._replace(id=self._aliases[tensor.id]) if tensor.id in self._aliases else tensor

    def _fresh(self, like: Tensor) -> Tensor:
        return like._replace(id=next(self._ids))

    def _read(self, tensor: Tensor) -> Tensor:
        if tensor.id in self._free and tensor.shape:
            return self._fresh(tensor)
        root = self.root(tensor)
        return self._constrained.get(root.id, root)

    def _tie(self, kind: Kind, factors: Factors, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self.uses.update(tensor.id for tensor in operands if tensor.shape)
        if sum(tensor.size > 1 for tensor in (*operands, *results)) > 1:
            self.all.append(Tie(kind, factors, tuple(operands), tuple(results)))

    def _tie_alike(self, kind: Kind, operands: Sequence[Tensor], result: Tensor) -> None:
        """Arrays of one shape, but that a scan's stack has one more, leading, axis."""
        rank = min(len(tensor.shape) for tensor in (*operands, result))
        *inputs, output = (((),) * (len(t.shape) - rank) + letters(rank) for t in (*operands, result))
        self._tie(kind, Factors(tuple(inputs), (output,)), operands, [result])

    def _add_block(self, block: Block) -> None:
        self._apply_constraints(block)
        for op in _post_order(block):
            if is_manual(op):
                for tensor, spec in zip(op.inputs, op.params["in_specs"]):
                    self._tie_alike(Kind.EDGE, [self._read(tensor)], self._pinned(tensor, spec))
            elif op.primitive == "shard_map":
                self._add_partly_manual(op)
            elif kind_of(op) == "control":
                self._add_control(op)
            else:
                self._add_plain(op)

    def _add_partly_manual(self, op: Op) -> None:
        (body,), manual = op.bodies, parts_of(op.params["manual_axes"])
        for outer, inner, spec in zip(op.inputs, body.inputs, op.params["in_specs"]):
            held = self._fresh(outer)
            self.seeds[held.id], self.barred[held.id] = spec, manual
            self._tie_alike(Kind.EDGE, [self._read(outer)], held)
            self._tie(Kind.EDGE, boundary_factors(inner, spec), [held], [inner])
        self._add_block(body)
        for outer, inner, spec in zip(op.outputs, body.outputs, op.params["out_specs"]):
            self.seeds[outer.id], self.barred[outer.id] = spec, manual
            self.pins.pop(outer.id, None)
            self._tie(Kind.EDGE, boundary_factors(inner, spec), [outer], [self._read(inner)])

    def _pinned(self, like: Tensor, spec: Spec) -> Tensor:
        tensor = self._fresh(like)
        self.pins[tensor.id] = spec
        return tensor

    def _apply_constraints(self, block: Block) -> None:
        """A constraint also fixes the array that it is given, unless another disagrees."""
        stated: dict[Tensor, set[Spec]] = defaultdict(set)
        for tensor, spec in self._constraints(block):
            stated[self.root(tensor)].add(spec)
        for tensor, (spec, *others) in stated.items():
            if others or None in spec or tensor.id in self.pins or tensor.id in self._free:
                continue
            if tensor.id in self._edge_ends:
                self._constrained[tensor.id] = self._pinned(tensor, spec)
                self._tie_alike(Kind.ELEMENTWISE, [tensor], self._constrained[tensor.id])
            else:
                self.pins[tensor.id] = spec

    def _constraints(self, block: Block) -> Iterator[tuple[Tensor, Spec]]:
        """On the way, it notes the aliases and the ends of edges."""
        for op in block.ops:
            if is_manual(op):
                self.pins.update((tensor.id, spec) for tensor, spec in zip(op.outputs, op.params["out_specs"]))
                yield from zip(op.inputs, op.params["in_specs"])
            elif kind_of(op) == "control" or op.primitive == "optimization_barrier":
                self._edge_ends.update(tensor.id for tensor in op.outputs)
            elif kind_of(op) == "marker":
                for before, after in zip(op.inputs, op.outputs):
                    if after.id not in self.pins:
                        if before.id not in self._free:
                            self._aliases[after.id] = self.root(before).id
                    elif op.params.get("at_boundary") and after.id in self._results:
                        self.seeds.setdefault(self.root(before).id, self.pins[after.id])
                    else:
                        yield before, self.pins[after.id]

    def _add_plain(self, op: Op) -> None:
        factors = self.factors[id(op)] = factors_of(op)
        if op.outputs and op.outputs[0].id in self._free:
            return
        operands = self.operands[id(op)] = tuple(map(self._read, op.inputs))
        kind = _kind_of(op)
        if not factors:
            self._tie(Kind.OTHER, guessed_factors(op), operands, op.outputs)
        elif kind_of(op) == "marker":
            for before, after in zip(operands, op.outputs):
                if after.id not in self._aliases:
                    self._tie_alike(kind, [before], after)
        elif kind is Kind.ELEMENTWISE and all(len(t.shape) in (0, len(op.outputs[0].shape)) for t in operands):
            result = op.outputs[0]
            full = [self._broadcast(*each, result) for each in zip(operands, factors.inputs) if each[0].size > 1]
            self._tie(kind, Factors(factors.outputs[:1] * len(full), factors.outputs), full, op.outputs)
        elif kind_of(op) == "slice" and len(op.outputs) > 1:
            for result, own in zip(op.outputs, factors.outputs):
                self._tie(kind, factors._replace(outputs=(own,)), operands, [result])
        else:
            self._tie(kind, factors, operands, op.outputs)

    def _broadcast(self, operand: Tensor, own: Letters, like: Tensor) -> Tensor:
        """An elementwise op's operand may have 1 in place of a size. jax lowers that as a broadcast."""
        if operand.shape == like.shape:
            return operand
        full = self._fresh(like)
        self._tie(Kind.BROADCAST, Factors((own,), (letters(len(like.shape)),)), [operand], [full])
        return full

    def _add_control(self, op: Op) -> None:
        given = [self._read(tensor) for tensor in op.inputs]
        carried: dict[int, Tensor] = {}
        """By the place of the op's input, the one array that stands for it on every trip and afterwards."""
        sources_of: dict[Tensor, list[Tensor]] = defaultdict(list)
        for body in op.bodies:
            inputs, outputs, fed = links(op, body)
            for last, first in fed.items():
                carried[inputs[first]] = op.outputs[outputs[last]]
                sources_of[op.outputs[outputs[last]]].append(given[inputs[first]])
            for inner, outer in inputs.items():
                own = body.inputs[inner]
                if outer in carried:
                    self._aliases[own.id] = carried[outer].id
                    continue
                held = own if own.shape == given[outer].shape else self._fresh(given[outer])
                self._edge_ends.add(held.id)
                # A loop hands it on to its next trip.
                self.uses[held.id] += op.primitive != "cond"
                sources_of[held].append(given[outer])
                if held is not own:
                    self._tie_alike(Kind.DYNAMIC_SLICE, [held], own)
            self._add_block(body)
            for inner, outer in outputs.items():
                own, result = self._read(body.outputs[inner]), op.outputs[outer]
                if own.shape == result.shape:
                    sources_of[result].append(own)
                else:
                    self._tie_alike(Kind.DYNAMIC_SLICE, [result, own], result)
        for target, sources in sources_of.items():
            self._tie_alike(Kind.EDGE, sources, target)


def _post_order(block: Block) -> Iterator[Op]:
    """The order in which XLA lists ops: for each result in turn, what its operands need and then its maker."""
    makers, seen = makers_in(block), set()
    last = [makers[tensor.id] for tensor in block.outputs if tensor.id in makers]
    pending = [(op, False) for op in reversed([*last, *block.ops])]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            yield op
        elif id(op) not in seen:
            seen.add(id(op))
            pending.append((op, True))
            pending += ((makers[tensor.id], False) for tensor in reversed(op.inputs) if tensor.id in makers)


def _kind_of(op: Op) -> Kind:
    kind = kind_of(op)
    if op.primitive == "optimization_barrier":
        return Kind.EDGE
    if kind in ("elementwise", "marker") or op.primitive == "threefry2x32":
        return Kind.ELEMENTWISE
    if kind == "broadcast" and op.inputs and op.outputs:
        return Kind.REARRANGEMENT if op.inputs[0].size == op.outputs[0].size else Kind.BROADCAST
    if kind in ("reshape", "transpose"):
        return Kind.REARRANGEMENT
    return Kind.DYNAMIC_SLICE if op.primitive in ("dynamic_slice", "dynamic_update_slice") else Kind.OTHER
