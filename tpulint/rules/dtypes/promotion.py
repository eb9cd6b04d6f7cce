"""Follows f32 through a bf16 program, from each op at which type promotion brings it in.

An f32 tensor is native (an argument, a constant, or made from those), deliberate (it comes from a written cast,
an f32 accumulator or a gradient), or promoted. A promotion counts only if its f32 spreads, so one that is cast back
after a softmax, a norm or a rotation does not, nor does one that ends in a loss or an optimizer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.cost.what_if import Repricing, reprice
from tpulint.ir.control_flow import passed_in, passed_out
from tpulint.ir.frames import line_of
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Frame, Op, Program, Tensor
from tpulint.ir.traversal import every_op

_HALF = ("bf16", "f16")
_VIEWS = ("reshape", "transpose", "broadcast", "marker")
_SOFTMAX_BYTES = 4
"""For each score: two more bytes to write, and two more to read."""


class Native(NamedTuple):
    tensor: Tensor
    maker: Op | None = None
    """The op that makes it, or the first to read it if it is an argument."""


class Site(NamedTuple):
    op: Op
    narrow: Tensor
    wide: Native | None
    """The f32 that it meets. None in a Flax norm."""
    reason: str
    """`layer`, `norm` or `implied`."""


class Promotion(NamedTuple):
    sites: list[Site]
    """One for each line, in the order that they run."""
    occurrences: int
    matmuls: list[Op]
    """Those of the forward pass that get its f32."""
    in_stream: bool
    """The results of later layers are promoted to meet it."""
    saving: Repricing


@dataclass(eq=False)
class _Spread:
    """The f32 that comes from one site, and from those whose f32 joins it."""

    sites: list[Site]
    depth: int
    """The matmuls on the way to the first site."""
    ids: set[int] = field(default_factory=set)
    chains: set[tuple[Frame, ...]] = field(default_factory=set)
    matmuls: list[Op] = field(default_factory=list)
    takes_in_later_layers: bool = False
    exps: set[int] = field(default_factory=set)
    """The ids of the exponentials that are summed, as in a softmax."""
    merged_into: "_Spread | None" = None

    @property
    def whole(self) -> "_Spread":
        spread = self
        while spread.merged_into:
            spread = spread.merged_into
        return spread

    def absorb(self, other: "_Spread") -> None:
        other.merged_into = self
        self.sites += other.sites
        self.ids |= other.ids
        self.chains |= other.chains
        self.matmuls += other.matmuls
        self.takes_in_later_layers |= other.takes_in_later_layers
        self.exps |= other.exps


class _Widened(NamedTuple):
    """A cast that nobody wrote, before the op that tells what it is for."""

    narrow: Tensor
    reason: str
    ids: tuple[int, ...]


_State = Native | _Spread | _Widened | Literal["deliberate"]


def promotions(timeline: Timeline, is_meant: Callable[[Site], bool]) -> list[Promotion]:
    program = timeline.program
    if not any(tensor.dtype in _HALF for op, _ in timeline.ops() for tensor in op.inputs):
        return []
    flow = _Flow(program, is_meant)
    by_line: dict[object, _Spread] = {}
    for spread in [spread for spread in flow.spreads if not spread.merged_into and flow.matters(spread)]:
        first = by_line.setdefault(line_of(spread.sites[0].op), spread)
        if first is not spread:
            first.absorb(spread)
    found = []
    for spread in by_line.values():
        lines: dict[object, Site] = {}
        for site in spread.sites:
            lines.setdefault(line_of(site.op), site)
        cost = reprice(timeline, dict.fromkeys(spread.ids | _backward_ids(program, spread), "bf16"))
        cost.unseen_bytes = max(0, _softmax_bytes(timeline, spread) - cost.traffic_bytes)
        sites = list(lines.values())
        found.append(Promotion(sites, len(spread.sites), spread.matmuls, spread.takes_in_later_layers, cost))
    return found


def _softmax_bytes(timeline: Timeline, spread: _Spread) -> int:
    """The compiler stores a promoted softmax's scores as f32, where the estimate keeps them in bf16."""
    scores = (
        op.outputs[0].size * times for op, times in timeline.ops() if op.outputs and op.outputs[0].id in spread.exps
    )
    return _SOFTMAX_BYTES * sum(scores)


def _backward_ids(program: Program, spread: _Spread) -> set[int]:
    """A backward op has the frames of its forward op, and under `remat` some outer ones too."""
    # The gradient of an f32 weight is f32 in any case.
    weights = {tuple(sorted(tensor.shape)) for tensor in program.body.inputs if tensor.dtype == "f32"}
    ids = {
        tensor.id
        for op in every_op(program.body)
        if is_backward(op) and any(op.frames[: depth + 1] in spread.chains for depth in range(len(op.frames)))
        for tensor in op.outputs
        if tensor.dtype == "f32" and tuple(sorted(tensor.shape)) not in weights
    }
    for op in every_op(program.body):
        for body in op.bodies if is_backward(op) else ():
            pairs = (*passed_in(op, body), *passed_out(op, body))
            ids |= {after.id for before, after in pairs if before.id in ids or before.id in spread.ids}
    return ids


class _Flow:
    def __init__(self, program: Program, is_meant: Callable[[Site], bool]) -> None:
        self.spreads: list[_Spread] = []
        self._program, self._is_meant = program, is_meant
        self._states: dict[int, _State] = {}
        self._depths: dict[int, int] = {}
        self._gradients: set[int] = set()
        self._exps: set[int] = set()
        self._matmuls: list[Op] = []
        self._follow(program.body)

    def matters(self, spread: _Spread) -> bool:
        site = spread.sites[0]
        if spread.takes_in_later_layers:
            return True
        if spread.matmuls and all(map(self._makes_logits, spread.matmuls)):
            return False
        in_a_layer = site.reason == "layer" and spread.matmuls
        if in_a_layer or any(op is not site.op for op in spread.matmuls):
            return True
        is_returned = any(t.id in spread.ids and t.size >= site.narrow.size for t in self._program.body.outputs)
        follows_matmul = bool(spread.depth or spread.matmuls)
        return is_returned and follows_matmul and site.reason != "norm" and not spread.exps

    def _makes_logits(self, op: Op) -> bool:
        """The last layer, with a width of its own, is in f32 by convention."""
        depth, width = self._depths[op.outputs[0].id], matmul_of(op).n
        return depth > 1 and not any(
            self._depths[other.outputs[0].id] > depth or matmul_of(other).k == width for other in self._matmuls
        )

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            if is_backward(op) or any(tensor.id in self._gradients for tensor in op.inputs):
                self._gradients.update(tensor.id for tensor in op.outputs)
            elif op.bodies and kind_of(op) == "control":
                for body in op.bodies:
                    for outer, inner in passed_in(op, body):
                        self._pass(outer, inner)
                    self._follow(body)
                    for inner, outer in passed_out(op, body):
                        self._pass(inner, outer)
                    if not self._gradients.isdisjoint(tensor.id for tensor in body.outputs):
                        self._gradients.update(tensor.id for tensor in op.outputs)
            else:
                self._step(op)

    def _pass(self, before: Tensor, after: Tensor) -> None:
        self._depths[after.id] = self._depths.get(before.id, 0)
        if before.dtype == "f32":
            self._set(after, self._state(before))

    def _state(self, tensor: Tensor) -> _State:
        state = self._states.get(tensor.id) or Native(tensor)
        return state.whole if isinstance(state, _Spread) else state

    def _set(self, tensor: Tensor, state: _State) -> None:
        if isinstance(state, _Spread):
            state.ids.add(tensor.id)
        self._states[tensor.id] = state._replace(ids=(*state.ids, tensor.id)) if isinstance(state, _Widened) else state

    def _step(self, op: Op) -> None:
        depth = max((self._depths.get(tensor.id, 0) for tensor in op.inputs), default=0)
        is_matmul = kind_of(op) == "matmul"
        self._matmuls += [op] * is_matmul
        self._depths.update((tensor.id, depth + is_matmul) for tensor in op.outputs)
        if not (wide := [tensor for tensor in op.outputs if tensor.dtype == "f32"]):
            return
        state = self._cast(op, depth) if "reason" in op.params else self._combined(op, depth)
        if isinstance(state, _Spread):
            state.chains.add(op.frames)
            state.matmuls += [op] * is_matmul
            if op.primitive == "reduce_sum" and op.inputs[0].id in self._exps:
                state.exps.add(op.inputs[0].id)
            elif op.primitive == "exp":
                self._exps.add(op.outputs[0].id)
        for tensor in wide:
            self._set(tensor, state)

    def _cast(self, op: Op, depth: int) -> _State:
        reason = op.params["reason"]
        if reason == "norm":
            return self._start(Site(op, op.inputs[0], None, reason), depth)
        return "deliberate" if reason == "asked" else _Widened(op.inputs[0], reason, ())

    def _start(self, site: Site, depth: int) -> _State:
        if self._is_meant(site):
            return "deliberate"
        self.spreads.append(_Spread([site], depth))
        return self.spreads[-1]

    def _combined(self, op: Op, depth: int) -> _State:
        operands = [(tensor, self._state(tensor)) for tensor in op.inputs if tensor.dtype == "f32"]
        widened = [state for _, state in operands if isinstance(state, _Widened)]
        # A dot takes mixed operands with no cast.
        widened += [_Widened(tensor, "implied", ()) for tensor in op.inputs if tensor.dtype in _HALF]
        natives = [state for _, state in operands if isinstance(state, Native)]
        if natives:
            # One bf16 number, such as a mask's fill, does not make an f32 model a bf16 one.
            widened = [each for each in widened if each.narrow.size > 1]
        spreads = [(tensor.size, state) for tensor, state in operands if isinstance(state, _Spread)]
        meant = [tensor.size for tensor, state in operands if state == "deliberate"]
        state: _State = "deliberate"
        if spreads and (kind_of(op) == "matmul" or max(size for size, _ in spreads) > max(meant, default=0)):
            state = self._joined([spread for _, spread in spreads])
            state.takes_in_later_layers |= any(self._depths.get(w.narrow.id, 0) > state.depth + 1 for w in widened)
        elif meant:
            return "deliberate"
        elif widened and natives:
            wide = max(natives, key=lambda native: native.tensor.size)
            state = self._start(Site(op, widened[0].narrow, wide, widened[0].reason), depth)
        elif widened and widened[0].reason == "layer" and kind_of(op) in ("elementwise", "reduction"):
            # An NNX norm promotes its input before it takes the statistics.
            state = self._start(Site(op, widened[0].narrow, None, "norm"), depth)
        elif widened:
            # With no f32 to meet, it is an accumulator, as in `jnp.sum`.
            return widened[0] if kind_of(op) in _VIEWS else "deliberate"
        else:
            arrays = [native for native in natives if native.tensor.shape]
            if arrays or (natives and op.outputs[0].size == 1):
                first = max(arrays or natives, key=lambda native: native.tensor.size)
                return first._replace(maker=first.maker or op) if first.tensor.id in self._program.arguments else first
            return Native(op.outputs[0], op)
        if isinstance(state, _Spread):
            state.ids.update(id for each in widened for id in each.ids)
        return state

    def _joined(self, spreads: list[_Spread]) -> _Spread:
        first, *others = sorted(set(spreads), key=self.spreads.index) if len(spreads) > 1 else spreads
        for other in others:
            first.absorb(other)
        return first
