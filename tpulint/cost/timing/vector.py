"""The vector unit's work, in the slots that an f32 addition takes. `docs/cost-model.md` has the evidence."""

import math

from tpulint.cost.lowering.precision import vector_factor
from tpulint.cost.lowering.work import Work
from tpulint.cost.timing import fitted
from tpulint.ir.indexing import is_select
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import has_trait, kind_of, primitive_of
from tpulint.ir.program import Op

THREEFRY_SLOTS = 140
"""For each number that it draws."""
_DEPTHWISE_SLOTS = 4
"""For each FLOP: a depthwise convolution was rated 134 times slower for one than a dense convolution, on v5e."""
_COMPARE_SLOTS = 3
MOST_QUICK_K = 128
"""For a larger k, `top_k` sorts."""


def vector_slots(op: Op) -> float:
    kind = kind_of(op)
    if not op.outputs:
        return 0
    if kind == "elementwise":
        dtypes = (op.outputs[0].dtype, op.inputs[0].dtype)
        return op.outputs[0].size * primitive_of(op).slots * max(map(vector_factor, dtypes))
    if kind == "reduction":
        windows = op.outputs[0].size * math.prod(op.params.get("window_dimensions", ()))
        elements = max(op.inputs[0].size, windows if op.primitive != "select_and_scatter_add" else 0)
        return elements * primitive_of(op).slots * vector_factor(op.inputs[0].dtype)
    if kind == "matmul" and not (shape := matmul_of(op)).on_mxu:
        return shape.flops * (_DEPTHWISE_SLOTS if shape.convolution else vector_factor(op.inputs[0].dtype))
    if kind == "sort":
        keeps_few = op.primitive != "sort" and op.params["k"] <= MOST_QUICK_K
        return sorting_slots(op.inputs[0].size, op.params["k"] if keeps_few else sorted_length(op))
    if is_threefry(op):
        return op.outputs[0].size * THREEFRY_SLOTS
    if kind == "gather" and is_select(op):
        return op.outputs[0].size * op.inputs[0].size
    return 0


def cross_lane_slots(work: Work) -> float:
    return work.op.outputs[0].size * fitted.LANE_REDUCTION_SLOTS if work.crosses_lanes else 0


def is_threefry(op: Op) -> bool:
    return has_trait(op, "threefry") or op.params.get("generator") == "fry"


def sorted_length(op: Op) -> int:
    axis: int = op.params.get("dimension", op.params.get("axis", op.params.get("reduction_dimension", -1)))
    return op.inputs[0].shape[axis]


def sorting_slots(elements: int, length: int) -> float:
    """A sorting network makes log(n) * (log(n) + 1) / 2 comparisons for each element."""
    stages = math.ceil(math.log2(max(2, length)))
    return elements * _COMPARE_SLOTS * stages * (stages + 1) / 2
