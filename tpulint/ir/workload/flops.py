"""The matmul FLOPs that a model needs, as opposed to those that are run."""

import math

from tpulint.ir.matmul import matmul_of
from tpulint.ir.pallas import kernel_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op


def is_rematerialised(op: Op) -> bool:
    return "rematted_computation" in op.module


def model_flops(block: Block) -> int:
    """Over all the devices that the block is written for. Of a branch, the largest counts."""
    return sum(map(_flops, block.ops))


def _flops(op: Op) -> int:
    if op.bodies:
        each = list(map(model_flops, op.bodies))
        return (max(each) if op.primitive == "cond" else sum(each)) * (1 if op.trips is None else op.trips) * ways(op)
    if is_rematerialised(op):
        return 0
    if kernel := kernel_of(op):
        return round(sum(matmul_of(inner).flops * times for inner, times in kernel.matmuls))
    return matmul_of(op).flops if kind_of(op) == "matmul" else 0


def ways(op: Op) -> int:
    """Among how many devices a `shard_map` divides its arguments or results."""
    specs = (*op.params.get("in_specs", ()), *op.params.get("out_specs", ())) if op.primitive == "shard_map" else ()
    return math.prod(axis.size for axis in {axis for spec in specs for axes in spec for axis in axes or ()})
