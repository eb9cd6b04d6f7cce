"""Gives each kernel its MXU, vector and memory time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.layout.pallas import moved_bytes
from tpulint.cost.lowering.fusion import Group
from tpulint.cost.lowering.work import Array, Work
from tpulint.cost.timing.lookups import LOOP_KERNELS, least_bytes, touched_bytes
from tpulint.cost.timing.mxu import mxu_seconds, peak_rate, weight_tile_bytes
from tpulint.cost.timing.network import network_seconds
from tpulint.cost.timing.vector import vector_slots
from tpulint.hardware.chips import Chip
from tpulint.ir.indexing import index_count, is_indexed, is_serial
from tpulint.ir.matmul import matmul_of
from tpulint.ir.pallas import PallasKernel, kernel_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op, Tensor

START_UP_SECONDS = 1e-6
"""The compiler rates the least of kernels at 1,000 to 2,000 cycles."""
_LEAST_KERNEL_BYTES = 4096
"""Work on less, such as a loop's counter, takes no start-up."""
_UNPRICED = ("control", "unpriced")


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    root: Op
    """Its matmul, or else the op that most explains it. For a copy, the op that makes the copy necessary."""
    kind: str
    """`copy`, or the root's kind."""
    ops: tuple[Op, ...]
    """Cheap ops can be in several kernels. Reshapes and transposes that copy nothing are in none."""
    writes: tuple[tuple[Op, Tensor], ...]
    traffic_bytes: int
    """As the compiler counts it: also what stays in VMEM, and the copies between VMEM and HBM."""
    hbm_bytes: int
    """What it waits for."""
    mxu_seconds: float
    vector_seconds: float
    memory_seconds: float
    start_up_seconds: float
    flops: int = 0
    padded_flops: int = 0
    useful_seconds: float = 0.0
    """What its FLOPs would take at the MXU's peak rate for their dtype, with no padding."""
    network_seconds: float = 0.0

    @property
    def has_matmul(self) -> bool:
        return self.kind == "matmul"

    @property
    def compute_seconds(self) -> float:
        return max(self.mxu_seconds, self.vector_seconds)

    @property
    def seconds(self) -> float:
        """The units work at the same time, so the slowest sets the pace."""
        return max(self.compute_seconds, self.memory_seconds, self.network_seconds) + self.start_up_seconds

    @property
    def bound(self) -> Literal["mxu", "vector", "memory", "network"]:
        if self.kind == "collective":
            return "network"
        if self.memory_seconds >= self.compute_seconds:
            return "memory"
        return "mxu" if self.mxu_seconds >= self.vector_seconds else "vector"


def price(group: Group, chip: Chip, resident: set[Array], staged: int, earlier: set[Work]) -> Kernel | None:
    """None for a loop or a branch, whose bodies are priced, and for an unknown op.

    `resident` arrays stay in VMEM. `earlier` work is in other kernels too, which count its FLOPs.
    """
    root = group.lead.op
    if kind_of(root) in _UNPRICED:
        return None
    if group.role == "pallas" and (pallas := kernel_of(root)):
        return _price_pallas(root, pallas, chip)
    works = sorted(group.works, key=lambda work: work.position)
    ops = tuple(work.op for work in works)
    reads, written = dict(group.reads), sum(array.bytes for array in group.writes)
    starts, unread = 1, 0
    for work in works:
        if work.role == "update" or (work.role == "alone" and is_indexed(work.op)):
            reads[work.inputs[0]] = touched = touched_bytes(work.op, chip)
            written += touched - work.outputs[0].bytes if work.role == "update" else 0
            unread += touched - least_bytes(work.op, chip)
            starts = index_count(work.op) * LOOP_KERNELS if is_indexed(work.op) and is_serial(work.op) else 1
    traffic = sum(reads.values()) + written
    through_hbm = max(0, traffic - unread - sum(size for array, size in reads.items() if array in resident))
    computed = [] if group.role == "copy" else ops
    matmuls = [work.op for work in works if computed and kind_of(work.op) == "matmul" and work not in earlier]
    if chip.holds_weights:
        through_hbm = sum(weight_tile_bytes(op, chip) for op in matmuls)
    if group.role != "copy" and not group.matmuls:
        root = _telling_op(root, ops)
    return Kernel(
        root,
        "copy" if group.role == "copy" else kind_of(root),
        ops,
        tuple((array.maker.op, array.tensor) for array in group.writes if array.maker),
        traffic + staged,
        through_hbm,
        sum(mxu_seconds(op, chip) for op in matmuls),
        sum(map(vector_slots, computed)) / chip.vector_rate,
        through_hbm / chip.hbm_rate,
        starts * START_UP_SECONDS if traffic > _LEAST_KERNEL_BYTES or starts > 1 else 0.0,
        sum(matmul_of(op).flops for op in matmuls),
        sum(padded_flops(matmul_of(op), chip) for op in matmuls),
        sum(matmul_of(op).flops / peak_rate(op, chip) for op in matmuls if matmul_of(op).on_mxu),
        network_seconds=network_seconds(root, chip) if kind_of(root) == "collective" and group.role != "copy" else 0.0,
    )


def most_seconds(op: Op, chip: Chip) -> float:
    """For an op that is not priced: ten passes over its arrays, and a factorisation of each matrix, row by row."""
    arrays = op.inputs + op.outputs
    sides = [min(tensor.shape[-2:]) if len(tensor.shape) > 1 else 1 for tensor in arrays]
    moving = 10 * sum(tensor.data_bytes for tensor in arrays) / chip.hbm_rate
    computing = sum(tensor.size * side for tensor, side in zip(arrays, sides)) / chip.vector_rate
    return moving + computing + max(sides, default=1) * START_UP_SECONDS


def _price_pallas(call: Op, pallas: PallasKernel, chip: Chip) -> Kernel:
    """Its costliest matmul names it, and stands for it as the maker of its results."""
    shapes = [(op, matmul_of(op), times) for op, times in pallas.matmuls]
    lead = max(shapes, key=lambda each: each[1].flops * each[2])[0] if shapes else call
    traffic = pallas.copied_bytes + sum(moved_bytes(window, call, chip) for window in pallas.windows)
    return Kernel(
        lead._replace(outputs=call.outputs),
        kind_of(lead),
        (call, *(op for op, _, _ in shapes)),
        tuple((call, tensor) for tensor in call.outputs),
        traffic,
        traffic,
        sum(mxu_seconds(op, chip) * times for op, _, times in shapes),
        sum(vector_slots(op) * times for op, times in pallas.work) / chip.vector_rate,
        traffic / chip.hbm_rate,
        START_UP_SECONDS,
        sum(shape.flops * times for _, shape, times in shapes),
        sum(padded_flops(shape, chip) * times for _, shape, times in shapes),
        sum(shape.flops * times / peak_rate(op, chip) for op, shape, times in shapes if shape.on_mxu),
    )


def _telling_op(last: Op, ops: Iterable[Op]) -> Op:
    """A matmul that the vector unit runs still names its kernel."""
    return next((op for op in ops if kind_of(op) == "matmul"), last)
