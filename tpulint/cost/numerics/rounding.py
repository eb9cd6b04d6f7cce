"""Follows each array's range and rounding error through a program, to the ops for which that error is too much."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tpulint.cost.lowering.precision import precision_passes
from tpulint.cost.numerics.floats import exact_up_to, is_integer, is_narrow, spacing
from tpulint.cost.numerics.ranges import UNKNOWN, Range, between, moves_values, range_of
from tpulint.ir.control_flow import links
from tpulint.ir.matmul import is_dot_on_vector_unit
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Program, Tensor
from tpulint.ir.traversal import makers_in

_TIME = re.compile(r"(?i)(?<![a-z])(t|ts|time\w*|steps?|sigmas?)(?![a-z])")
_POSITION = re.compile(r"(?i)(?<![a-z])pos")
USUAL_STEPS = 1000
"""Of a diffusion model or a decoder, for an integer argument whose shape does not bound it."""
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ADDING = ("add", "add_any", "sub", "max", "min", "clamp", "select_n", "concatenate", "stack", "pad", "complex")
_PASSING = ("neg", "abs", "rem", "floor", "ceil", "round", "dynamic_update_slice")
_RELATIVE = ("div", "log", "log1p", "rsqrt", "sqrt", "pow", "integer_pow", "square", "exp", "exp2", "mul")
"""What these give needs only relative precision of an operand."""
_SPOILED_LOGIT = 0.25

Use = Literal["angle", "comparison", "distance", "index", "softmax", "other"]


class Rounding(NamedTuple):
    op: Op | None
    """None for an argument or a constant that no op has read yet."""
    tensor: Tensor
    dtype: str
    range: Range
    by: Literal["op", "argument", "mxu"] = "op"
    are_positions: bool = False
    """They were counted out in this program, so they are not amounts that happen to be whole."""

    @property
    def spacing(self) -> float:
        return spacing(self.dtype, self.range.size)

    @property
    def merges(self) -> bool:
        """Whether neighbouring positions get the same value."""
        return 0 < self.range.step < self.spacing


class Value(NamedTuple):
    range: Range = UNKNOWN
    error: float = 0
    """The most that `rounding` has moved it."""
    rounding: Rounding | None = None
    is_counted: bool = False


class Harm(NamedTuple):
    rounding: Rounding
    use: Use
    op: Op | None
    """None if the call returns it."""
    error: float


class RoundingFlow:
    def __init__(self, program: Program) -> None:
        self.harms: list[Harm] = []
        self._program, self._constants = program, {tensor.id for tensor in program.constants}
        self._values: dict[int, Value] = {}
        self._follow(program.body)
        for tensor in program.body.outputs:
            self._note_if_merged(self.value(tensor), "other", None)

    def value(self, tensor: Tensor) -> Value:
        if tensor.id not in self._values:
            self._values[tensor.id] = self._given(tensor)
        return self._values[tensor.id]

    def _given(self, tensor: Tensor) -> Value:
        """An argument, a constant or a loop's carry."""
        contents, argument = self._program.contents.get(tensor.id), self._program.arguments.get(tensor.id)
        known = between(*contents) if contents else _by_type(tensor, argument.name if argument else "")
        value = Value(known, is_counted=tensor.id in self._constants and known.step > 0 and tensor.bits > 16)
        if not is_narrow(tensor) or known.is_point or (known.step and known.size <= exact_up_to(tensor.dtype)):
            return value
        rounding = Rounding(None, tensor, tensor.dtype, known, "argument")
        return Value(known, rounding.spacing / 2, rounding)

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            if op.bodies:
                self._enter(op)
            elif len(op.inputs) == len(op.outputs) > 1 and moves_values(op):
                self._values.update((new.id, self.value(old)) for old, new in zip(op.inputs, op.outputs))
            elif op.outputs:
                given = [_read_by(op, self.value(tensor)) for tensor in op.inputs]
                if _rounds_on_mxu(op):
                    given = [_rounded(value, op, tensor, "bf16", "mxu") for value, tensor in zip(given, op.inputs)]
                if not is_backward(op):
                    self._note_harms(op, given)
                result = _result(op, given)
                for tensor in op.outputs if kind_of(op) == "slice" else op.outputs[:1]:
                    self._values[tensor.id] = result

    def _enter(self, op: Op) -> None:
        for body in op.bodies:
            inputs, outputs, carried = links(op, body)
            if op.primitive == "shard_map":
                inputs, outputs = ({n: n for n in range(len(side))} for side in (body.inputs, body.outputs))
            for inner, outer in inputs.items():
                if inner not in carried.values():
                    self._values[body.inputs[inner].id] = self.value(op.inputs[outer])
            self._values.update(self._counters(op, body, inputs, carried))
            self._follow(body)
            for inner, outer in outputs.items() if len(op.bodies) == 1 else ():
                self._values[op.outputs[outer].id] = self.value(body.outputs[inner])

    def _counters(
        self, op: Op, body: Block, inputs: dict[int, int], carried: dict[int, int]
    ) -> Iterator[tuple[int, Value]]:
        """Such as the index of a `fori_loop`."""
        counters = [(last, first) for last, first in carried.items() if is_integer(body.inputs[first])]
        makers = makers_in(body) if counters and op.trips else {}
        for last, first in counters:
            maker, start = makers.get(body.outputs[last].id), self.value(op.inputs[inputs[first]]).range
            if maker and op.trips and maker.primitive == "add" and maker.inputs[0] == body.inputs[first]:
                stride = self.value(maker.inputs[1]).range
                if stride.is_point and start.is_bounded:
                    moved = stride.low * (op.trips - 1)
                    whole = between(start.low + min(0, moved), start.high + max(0, moved), abs(stride.low))
                    yield body.inputs[first].id, Value(whole)

    def _note_harms(self, op: Op, given: Sequence[Value]) -> None:
        name = op.primitive
        for place, value in enumerate(given):
            if not (rounding := value.rounding):
                continue
            others = [each.range for other, each in enumerate(given) if other != place]
            if name in ("sin", "cos", "tan") or (name == "exp" and op.outputs[0].dtype[0] == "c"):
                self.harms.append(Harm(rounding, "angle", op, value.error))
            elif name in _COMPARISONS and others[0].step:
                self._note_id(value, others[0].size + 1, "comparison", op)
            elif name == "gather" and place == 1:
                rows = max((op.inputs[0].shape[axis] for axis in op.params["start_index_map"]), default=0)
                self._note_id(value, rows, "index", op)
            elif name == "sub" and others[0].step and all(tensor.size > 1 for tensor in op.inputs):
                self._note_if_merged(value, "distance", op)
            elif name == "convert_element_type" and is_integer(op.outputs[0]) and rounding.range.is_bounded:
                self._note_if_merged(value, "index", op)
            elif name == "exp" and not value.range.is_bounded and value.error >= _SPOILED_LOGIT:
                self._note_if_merged(value, "softmax", op)
            elif not (moves_values(op) or name in (*_ADDING, *_PASSING, *_RELATIVE)):
                self._note_if_merged(value, "other", op)

    def _note_id(self, value: Value, choices: float, use: Use, op: Op) -> None:
        """Ids have no known range, but they pick among this many choices."""
        assert value.rounding
        rounding = value.rounding
        if rounding.range.step and value.range.step == rounding.range.step and not rounding.range.is_bounded:
            rounding = rounding._replace(range=between(0, choices - 1, 1))
        if rounding.merges or (use == "index" and not rounding.range.step and value.error >= 1):
            self.harms.append(Harm(rounding, use, op, max(value.error, rounding.spacing / 2)))

    def _note_if_merged(self, value: Value, use: Use, op: Op | None) -> None:
        rounding = value.rounding
        if rounding and rounding.merges and (use != "other" or (rounding.are_positions and value.range.step)):
            self.harms.append(Harm(rounding, use, op, value.error))


def _by_type(tensor: Tensor, name: str) -> Range:
    """A sequence's positions are taken to run to its length."""
    if tensor.dtype == "bool":
        return between(0, 1, 1)
    if not is_integer(tensor):
        return UNKNOWN
    if tensor.bits <= 8:
        return between(0, 255) if tensor.dtype[0] == "u" else between(-128, 127)
    is_sequence = tensor.shape[-1:] > (1,) and (len(tensor.shape) > 1 or bool(_POSITION.search(name)))
    return Range(size=tensor.shape[-1] if is_sequence and not _TIME.search(name) else USUAL_STEPS, step=1)


def _read_by(op: Op, value: Value) -> Value:
    """An argument has no line, so its first reader stands for it."""
    if value.rounding and not value.rounding.op and op.frames:
        return value._replace(rounding=value.rounding._replace(op=op))
    return value


def _rounds_on_mxu(op: Op) -> bool:
    """At default precision, the MXU multiplies f32 operands as bf16."""
    is_wide = op.primitive == "dot_general" and any(tensor.dtype == "f32" for tensor in op.inputs)
    return is_wide and precision_passes(op) == 1 and not is_dot_on_vector_unit(op)


def _result(op: Op, given: Sequence[Value]) -> Value:
    result, known = op.outputs[0], range_of(op, [value.range for value in given])
    error, rounding = max(_passed_errors(op, given, known), key=lambda each: each[0], default=(0, None))
    is_counted = bool(known.step) and (op.primitive in ("iota", "cumsum", "rem") or any(v.is_counted for v in given))
    value = Value(known, error, rounding, is_counted)
    is_cast = op.primitive == "convert_element_type" and op.inputs[0].dtype != result.dtype
    is_exact = not is_cast and (moves_values(op) or op.primitive in ("select_n", "concatenate", "neg", "max", "min"))
    return _rounded(value, op, result, result.dtype, "op") if is_narrow(result) and not is_exact else value


def _rounded(value: Value, op: Op, tensor: Tensor, dtype: str, by: Literal["op", "mxu"]) -> Value:
    """The first rounding of about this size is the one to mend."""
    known = value.range
    is_whole = known.step >= 1 and known.step % 1 == 0
    rounding = Rounding(op, tensor, dtype, known, by, value.is_counted and is_whole and by == "op")
    error = 0 if known.is_point or (is_whole and not rounding.merges) else rounding.spacing / 2
    earlier = value.rounding
    if earlier and (earlier.merges or (not rounding.merges and 4 * value.error >= error)):
        return value._replace(error=max(error, value.error))
    # Ids may turn out to go further than was guessed.
    return value._replace(error=error, rounding=rounding) if error or (is_whole and not known.is_bounded) else value


def _passed_errors(op: Op, given: Sequence[Value], result: Range) -> Iterator[tuple[float, Rounding]]:
    name = op.primitive
    for place, value in enumerate(given):
        if not value.rounding:
            continue
        if name in ("mul", "div") or (name == "dot_general" and result != UNKNOWN):
            yield value.error * result.size / (value.range.size or math.inf), value.rounding
        elif name in _ADDING or (place == 0 and (moves_values(op) or name in _PASSING)):
            yield value.error, value.rounding
