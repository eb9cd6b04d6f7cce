"""Finds the 16-bit state that a call or a loop gives back with something added: counters, sums, averages, weights."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.cost.numerics.floats import exact_up_to, is_narrow
from tpulint.cost.numerics.rounding import RoundingFlow
from tpulint.ir.control_flow import is_loop, links
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Program, Tensor
from tpulint.ir.traversal import every_op, makers_in, readers_in

_STATE_NAME = re.compile(
    r"(?i)(?<![a-z])(ema|avg|average|running|moving|target|teacher|total|count(er)?|step)(?![a-z])"
)
_MOST_OPS = 48
"""In the update of one array."""
_LEAST_KEPT = 0.95
_SLOWEST_SOUND = 4
"""An average whose new term is this many units in the last place follows its input well enough."""
_NORMALISING = ("sqrt", "rsqrt", "sign")


class Recurrence(NamedTuple):
    kind: Literal["counter", "sum", "average", "weight"]
    op: Op
    """The addition."""
    state: Tensor
    name: str
    added: float
    """The size of each change, if what is added has a size of 1 before it is scaled."""
    trips: int | None
    """None if it is state between calls, or the data decides."""
    is_normalised: bool
    """The change is divided by its own size, as Adam's is, so `added` is its real size."""
    terms: tuple[Tensor, ...]
    """What is added."""


class _Sum(NamedTuple):
    """An array as a linear function of others."""

    terms: dict[Tensor, float]
    ops: list[Op]
    """Last first."""


def recurrences(program: Program, flow: RoundingFlow) -> list[Recurrence]:
    trains = any(map(is_backward, every_op(program.body)))
    states = {}
    for tensor in filter(is_narrow, program.body.inputs):
        argument = program.arguments.get(tensor.id)
        is_named = argument and (argument.fed_back or argument.held_as or _STATE_NAME.search(argument.name))
        if trains or is_named or tensor.id in program.donated:
            states[tensor.id] = tensor.id in program.workload.parameter_ids and trains
    results = program.body.outputs[: len(program.body.outputs) - program.added_gradients]
    names = {key: f"`{argument.name}`" for key, argument in program.arguments.items() if argument.name}
    found = list(_Block(program.body, flow).recurrences(results, states, names, None))
    for loop in filter(is_loop, every_op(program.body)):
        body = loop.bodies[0]
        inputs, _, carried = links(loop, body)
        first = {body.inputs[place].id: loop.inputs[inputs[place]].id for place in carried.values()}
        results = tuple(body.outputs[place] for place in carried)
        if any(map(is_narrow, results)):
            carries = {inner: states.get(outer, False) for inner, outer in first.items()}
            own = {inner: names[outer] for inner, outer in first.items() if outer in names}
            found += _Block(body, flow).recurrences(results, carries, own, loop.trips)
    return found


class _Block:
    def __init__(self, block: Block, flow: RoundingFlow) -> None:
        self._flow, self._makers, self._readers = flow, makers_in(block), readers_in(block)
        self._aliases: dict[int, list[Tensor]] = {}
        for op in (op for op in block.ops if op.primitive == "cond"):
            for body in op.bodies:
                self._makers |= makers_in(body)
                self._readers |= readers_in(body)
                for inner, outer in [*zip(body.inputs, op.inputs[1:]), *zip(op.outputs, body.outputs)]:
                    self._aliases.setdefault(inner.id, []).append(outer)

    def recurrences(
        self, results: tuple[Tensor, ...], states: dict[int, bool], names: dict[int, str], trips: int | None
    ) -> Iterator[Recurrence]:
        """`states` tells, by id, whether each is a weight that is trained."""
        for result in filter(is_narrow, results) if states else ():
            terms, ops = self._expanded(result, _MOST_OPS)
            kept = (t for t in terms if t.id in states and t[1:3] == result[1:3] and _LEAST_KEPT <= terms[t] <= 1)
            state = max(kept, key=lambda tensor: terms[tensor], default=None)
            additions = [op for op in ops if op.primitive in ("add", "sub", "add_any")]
            if not state or not additions or self._is_compensated(additions[0], state):
                continue
            others = {tensor: factor for tensor, factor in terms.items() if tensor != state}
            added = max((abs(f) * self._flow.value(t).range.size for t, f in others.items()), default=0)
            inner = {op.primitive for tensor in others for op in self._elementwise_makers(tensor)}
            if added and "random_bits" not in inner and (kind := self._kind(state, terms, ops, added, states, trips)):
                name = names.get(state.id, str(state))
                yield Recurrence(
                    kind, additions[0], state, name, added, trips, not inner.isdisjoint(_NORMALISING), tuple(others)
                )

    def _kind(
        self,
        state: Tensor,
        terms: dict[Tensor, float],
        ops: list[Op],
        added: float,
        states: dict[int, bool],
        trips: int | None,
    ) -> Literal["counter", "sum", "average", "weight"] | None:
        limit = exact_up_to(state.dtype)
        if states[state.id]:
            return "weight"
        if all(self._flow.value(tensor).range.is_point for tensor in terms if tensor != state):
            is_counter = terms[state] == 1 and len(state.shape) <= 1 and (trips is None or trips > limit)
            return "counter" if is_counter else None
        is_read = self._feeds_others(state, ops)
        if added * limit <= 2 * _SLOWEST_SOUND and (trips is None or (trips > limit and added * trips > 2)):
            return "average"
        return "sum" if terms[state] == 1 and (not is_read or (trips and added * limit <= 2)) else None

    def _feeds_others(self, state: Tensor, update: list[Op]) -> bool:
        """A residual stream is read by the layers that add to it, at any point on its way through the update."""
        own, versions = {id(op) for op in update}, [state]
        for version in versions:
            for op in self._readers.get(version.id, ()):
                if id(op) not in own and op.primitive != "cond":
                    return True
                versions += [] if op is update[0] or op.primitive == "cond" else op.outputs
        return False

    def _expanded(self, tensor: Tensor, budget: int) -> _Sum:
        op = self._makers.get(tensor.id)
        choices = self._aliases.get(tensor.id) or (op.inputs[1:] if op and op.primitive == "select_n" else ())
        if choices and budget:
            # The other choices skip the update, or reset the state.
            chosen = max((self._expanded(each, budget // 2) for each in choices), key=self._varying_terms)
            return _Sum(chosen.terms, [*chosen.ops, *filter(None, [op])])
        parts = self._operands(op, tensor) if op and budget else []
        if not op or not parts:
            return _Sum({tensor: 1}, [])
        terms, ops = Counter[Tensor](), [op]
        for part, factor in parts:
            inner = self._expanded(part, (budget - 1) * 2 // (1 + len(parts)))
            terms.update({each: factor * weight for each, weight in inner.terms.items()})
            ops += inner.ops
        return _Sum(dict(terms), ops)

    def _varying_terms(self, linear: _Sum) -> tuple[int, int]:
        return sum(not self._flow.value(tensor).range.is_point for tensor in linear.terms), len(linear.terms)

    def _operands(self, op: Op, result: Tensor) -> list[tuple[Tensor, float]]:
        """Each with its factor, if the op is linear."""
        name = op.primitive
        if name in ("add", "add_any", "sub"):
            return [(op.inputs[0], 1), (op.inputs[1], -1 if name == "sub" else 1)]
        if name in ("mul", "div"):
            left, right = (self._flow.value(tensor).range for tensor in op.inputs)
            if right.is_point and right.low and not (name == "div" and left.is_total):
                return [(op.inputs[0], right.low if name == "mul" else 1 / right.low)]
            return [(op.inputs[1], left.low)] if left.is_point and name == "mul" else []
        is_view = kind_of(op) in ("marker", "reshape") or name in ("convert_element_type", "broadcast_in_dim")
        if is_view and op.inputs and (source := op.inputs[min(op.outputs.index(result), len(op.inputs) - 1)]):
            return [(source, 1)] if source.size == result.size else []
        return []

    def _is_compensated(self, addition: Op, state: Tensor) -> bool:
        """Kahan's summation takes the old value from the new, to keep what was lost."""
        new, old = self._with_casts(addition.outputs[0]), self._with_casts(state)
        differences = (op for key in new for op in self._readers.get(key, ()) if op.primitive == "sub")
        return any((new | old).issuperset(tensor.id for tensor in op.inputs) for op in differences)

    def _with_casts(self, tensor: Tensor) -> set[int]:
        casts = (op for op in self._readers.get(tensor.id, ()) if op.primitive == "convert_element_type")
        return {tensor.id}.union(*(self._with_casts(op.outputs[0]) for op in casts))

    def _elementwise_makers(self, tensor: Tensor) -> list[Op]:
        """Those of the update itself, back to the gradient."""
        found: list[Op] = []
        pending = [tensor]
        while pending and len(found) < _MOST_OPS:
            op = self._makers.get(pending.pop(0).id)
            if op and not is_backward(op) and "jvp(" not in op.module and op.outputs[0].size == tensor.size:
                found.append(op)
                pending += op.inputs if kind_of(op) in ("elementwise", "marker") else ()
        return found
