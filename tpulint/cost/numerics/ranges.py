"""Interval arithmetic on a program's ops, with a likely size for what has no bounds."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tpulint.cost.numerics.floats import is_integer
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import has_trait, kind_of, primitive_of
from tpulint.ir.program import Op

_LARGEST_POSITION = 2**24
"""Anything larger is a mask's fill or a hash."""
_MOST_COORDINATES = 16
"""A matmul that contracts over more mixes features, and its result is taken to be near 1."""
_HUGE = 1e38


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    size: float = 1
    """The largest magnitude. Without bounds it is a guess, from arguments and activations that are near 1."""
    step: float = 0
    """Between neighbours, for positions and ids, which must be told apart. It is 0 for amounts."""
    is_total: bool = False
    """It is a sum, which a division turns into a mean."""

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def is_point(self) -> bool:
        return self.low == self.high


UNKNOWN = Range()


def between(low: float, high: float, step: float = 0, size: float = 1) -> Range:
    """`size` counts only if a bound is missing."""
    if math.isnan(low) or math.isnan(high):
        return UNKNOWN
    size = max(-low, high) if math.isfinite(low) and math.isfinite(high) else min(size, _HUGE)
    return Range(low, high, size, step if low < high and size <= _LARGEST_POSITION else 0)


def union(ranges: Sequence[Range]) -> Range:
    """A fill, such as a mask's, says nothing about the size of the rest."""
    varying = [each for each in ranges if not each.is_point] or ranges
    size, low, high = max(r.size for r in varying), min(r.low for r in ranges), max(r.high for r in ranges)
    step = min(each.step for each in varying) if max(-low, high) <= 2 * size or not varying[0].is_bounded else 0
    return between(low, high, step, size)


def range_of(op: Op, given: Sequence[Range]) -> Range:
    """Of its first result."""
    name = op.primitive
    if name in _RULES:
        return _RULES[name](op, *given)
    if name in _INCREASING:
        low, high = (_applied(_INCREASING[name], end) for end in given[0][:2])
        return between(low, high, given[0].step * (name in ("floor", "ceil", "round")), _kept_size(name, given[0]))
    if name in _BOUNDED:
        return between(*_BOUNDED[name])
    if op.outputs[0].dtype == "bool":
        return between(0, 1, 1)
    if moves_values(op):
        return given[0]
    return _matmul(op, *given[:2]) if name == "dot_general" else UNKNOWN


def moves_values(op: Op) -> bool:
    """Whether each of its results is one of its first operand's."""
    is_rearranged = kind_of(op) in ("marker", "reshape", "transpose", "gather", "slice") and op.primitive != "pad"
    is_gathered = primitive_of(op).collective in ("all-gather", "all-to-all", "collective-permute")
    is_picked = op.primitive in ("broadcast_in_dim", "tile", "reduce_max", "reduce_min", "sort", "cummax")
    return bool(op.inputs) and (is_rearranged or is_gathered or is_picked or has_trait(op, "keeps values"))


def _applied(function: Callable[[float], float], number: float) -> float:
    try:
        return float(function(number))
    except OverflowError:
        return math.copysign(math.inf, number)
    except ValueError:
        return -math.inf


def _kept_size(name: str, operand: Range) -> float:
    return operand.size if name in ("floor", "ceil", "round") else 1


def _negated(a: Range) -> Range:
    return a._replace(low=-a.high, high=-a.low)


def _sum(a: Range, b: Range) -> Range:
    steps = [each.step for each in (a, b) if not each.is_point]
    # A sum of guesses would grow with each residual layer.
    size = min(a.size + b.size, max(a.size, b.size, 1))
    return between(a.low + b.low, a.high + b.high, min(steps, default=0), size)


def _difference(op: Op, a: Range, b: Range) -> Range:
    """Distances between positions matter most near zero, where they stay exact."""
    is_distance = a.step and b.step and all(tensor.size > 1 for tensor in op.inputs)
    result = _sum(a, _negated(b))
    return result._replace(step=0) if is_distance else result


def _hull(numbers: Iterable[float]) -> tuple[float, float]:
    ends = [0.0 if math.isnan(number) else number for number in numbers]
    return min(ends), max(ends)


def _product(a: Range, b: Range) -> Range:
    """Positions stay positions when known factors scale them, as slopes or frequencies do."""
    longer, other = (a, b) if a.step and (not b.step or a.size / a.step >= b.size / b.step) else (b, a)
    step = longer.step * other.size if other.is_bounded else 0
    return between(*_hull(x * y for x in a[:2] for y in b[:2]), step, a.size * b.size)


def _inverse(a: Range) -> Range:
    return between(1 / a.high, 1 / a.low) if _is_clear_of_zero(a) else UNKNOWN


def _is_clear_of_zero(a: Range) -> bool:
    """An epsilon bounds a divisor, but says nothing of its usual size."""
    return a.low >= 1 or (a.is_bounded and (a.low > 0 or a.high < 0))


def _quotient(op: Op, a: Range, b: Range) -> Range:
    result = UNKNOWN if a.is_total else _product(a, _inverse(b))
    return result._replace(step=min(1, result.step and 1)) if is_integer(op.outputs[0]) else result


def _magnitude(a: Range) -> Range:
    return between(max(0, a.low, -a.high), max(-a.low, a.high), a.step, a.size)


def _power(a: Range, b: Range) -> Range:
    if b.is_point and b.low == 1:
        return a
    if b.is_point and b.low % 2 == 0:
        a = _magnitude(a)
    if a.low < 0 or (b.high < 0 and not _is_clear_of_zero(a)):
        return UNKNOWN
    logarithm = between(_applied(math.log, a.low), _applied(math.log, a.high))
    return between(*(_applied(math.exp, end) for end in _product(logarithm, b)[:2]))


def _extreme(pick: Callable[[float, float], float], a: Range, b: Range) -> Range:
    both = union([a, b])
    step = max(a.step, b.step) if a.is_point or b.is_point else both.step
    return between(pick(a.low, b.low), pick(a.high, b.high), step, both.size)


def _remainder(op: Op, a: Range, b: Range) -> Range:
    if not b.is_bounded or (a.is_bounded and a.size < b.low):
        return a
    whole = is_integer(op.outputs[0])
    is_unsigned = a.low >= 0 or op.outputs[0].dtype[0] == "u"
    return between(0 if is_unsigned else whole - b.size, b.size - whole, whole)


def _running_sum(op: Op, a: Range) -> Range:
    """That of a mask gives positions."""
    length = op.inputs[0].shape[op.params["axis"]]
    if a.step and not a.is_bounded:
        return Range(size=length, step=1)
    is_count = a.is_bounded and (a.step or (a.is_point and a.low % 1 == 0))
    return between(min(0, a.low * length), max(0, a.high * length), 1) if is_count else UNKNOWN


def _matmul(op: Op, a: Range, b: Range) -> Range:
    for picker, table in ((a, b), (b, a)):
        if picker == between(0, 1, 1) and table.step and table.size > 1:
            return table
    product = _product(a, b)
    if (depth := matmul_of(op).k) == 1:
        return product
    return Range(size=product.size) if depth <= _MOST_COORDINATES else UNKNOWN


def _point(number: float) -> Range:
    return between(number, number)


_INCREASING: dict[str, Callable[[float], float]] = {
    "exp": math.exp,
    "exp2": math.exp2,
    "log": math.log,
    "sqrt": lambda number: math.sqrt(max(0, number)),
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
}
_BOUNDED = dict.fromkeys(("sin", "cos", "tanh", "erf", "sign"), (-1, 1)) | {"logistic": (0, 1)}
_RULES: dict[str, Callable[..., Range]] = {
    "iota": lambda op, *_: between(0, op.params["length"] - 1, 1),
    "add": lambda _, a, b: _sum(a, b),
    "add_any": lambda _, a, b: _sum(a, b),
    "sub": _difference,
    "neg": lambda _, a: _negated(a),
    "abs": lambda _, a: _magnitude(a),
    "mul": lambda _, a, b: _product(a, b),
    "div": _quotient,
    "rem": _remainder,
    "pow": lambda _, a, b: _power(a, b),
    "integer_pow": lambda op, a: _power(a, _point(op.params["y"])),
    "square": lambda _, a: _power(a, _point(2)),
    "rsqrt": lambda _, a: _power(a, _point(-0.5)),
    "max": lambda _, a, b: _extreme(max, a, b),
    "min": lambda _, a, b: _extreme(min, a, b),
    "clamp": lambda _, low, a, high: _extreme(min, _extreme(max, a, low), high),
    "select_n": lambda _, __, *cases: union(cases),
    "concatenate": lambda _, *parts: union(parts),
    "complex": lambda _, *parts: union(parts),
    "stack": lambda _, *parts: union(parts),
    "pad": lambda _, *parts: union(parts),
    "dynamic_update_slice": lambda _, old, new, *__: union([old, new]),
    "reduce_sum": lambda *_: Range(is_total=True),
    "cumsum": _running_sum,
    "argmax": lambda op, _: between(0, op.inputs[0].shape[op.params["axes"][0]] - 1, 1),
    "argmin": lambda op, _: between(0, op.inputs[0].shape[op.params["axes"][0]] - 1, 1),
}
