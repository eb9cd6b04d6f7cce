"""Gives each kernel its MXU, vector and memory time."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.layout.pallas import moved_bytes
from tpulint.cost.lowering.fusion import Group
from tpulint.cost.lowering.work import Array, Work
from tpulint.cost.timing import fitted
from tpulint.cost.timing.lookups import LOOP_KERNELS, issue_seconds, least_bytes, touched_bytes
from tpulint.cost.timing.mxu import mxu_seconds, peak_rate, weight_tile_bytes
from tpulint.cost.timing.network import launch_seconds, network_time
from tpulint.cost.timing.ragged import ragged_grid
from tpulint.cost.timing.solvers import solver_time
from tpulint.cost.timing.vector import cross_lane_slots, vector_slots
from tpulint.hardware.chips import Chip
from tpulint.ir.indexing import index_count, is_indexed, is_serial
from tpulint.ir.matmul import matmul_of
from tpulint.ir.pallas import PallasKernel, kernel_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op, Tensor

START_UP_SECONDS = 1e-6
"""The compiler rates the least of kernels at 1,000 to 2,000 cycles."""
_VMEM_SPEED = 22
"""Over HBM's rate, by "How to Scale Your Model"."""
_LEAST_KERNEL_BYTES = 4096
"""Work on less, such as a loop's counter, takes no start-up."""
_UNPRICED = ("control", "unpriced")


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    root: Op
    """Its matmul, or else the op that most explains it. For a copy, the op that makes the copy necessary."""
    kind: str
    """`copy`, `transfer` (to or from the host's memory), or the root's kind."""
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
    """A collective's whole time, hidden or not."""
    dcn_seconds: float = 0.0
    """The part of that which is between slices."""
    host_seconds: float = 0.0
    hidden_seconds: float = 0.0
    """The part of its time that passes while other kernels run."""

    @property
    def is_transfer(self) -> bool:
        return self.kind in ("collective", "transfer")

    @property
    def has_matmul(self) -> bool:
        return self.kind == "matmul"

    @property
    def compute_seconds(self) -> float:
        return max(self.mxu_seconds, self.vector_seconds)

    @property
    def seconds(self) -> float:
        """What it adds to the step. The units work at the same time, and stall each other most when they are level."""
        if self.is_transfer:
            busy = max(self.network_seconds, self.host_seconds, self.memory_seconds)
        else:
            busy = math.hypot(self.mxu_seconds, self.vector_seconds, self.memory_seconds)
        return max(0.0, busy - self.hidden_seconds) + self.start_up_seconds

    @property
    def bound(self) -> Literal["mxu", "vector", "memory", "network", "host"]:
        if self.kind == "transfer":
            return "host"
        if self.kind == "collective":
            return "network"
        if self.memory_seconds >= self.compute_seconds:
            return "memory"
        return "mxu" if self.mxu_seconds >= self.vector_seconds else "vector"


class Surroundings(NamedTuple):
    """What a kernel's price takes from the rest of its block."""

    chip: Chip
    slices_by_axis: Mapping[str, int]
    resident: set[Array]
    """The arrays that stay in VMEM."""
    earlier: set[Work]
    """Work that is in other kernels too, which count its FLOPs."""


def price(group: Group, around: Surroundings, staged: int) -> Kernel | None:
    """None for a loop or a branch, whose bodies are priced, and for an unknown op."""
    root, chip = group.lead.op, around.chip
    if kind_of(root) in _UNPRICED:
        return None
    if group.role == "pallas" and (pallas := kernel_of(root)):
        return price_pallas(root, pallas, chip)
    if group.role == "transfer":
        return _price_transfer(group, chip)
    if kind_of(root) == "solver" and group.role != "copy":
        return _price_solver(group, chip)
    works = sorted(group.works, key=lambda work: work.position)
    ops, moved = tuple(work.op for work in works), _moved(group, works, around)
    computed = [] if group.role == "copy" else works
    matmuls = [work.op for work in computed if kind_of(work.op) == "matmul" and work not in around.earlier]
    through_hbm = sum(weight_tile_bytes(op, chip) for op in matmuls) if chip.holds_weights else moved.hbm
    if group.role != "copy" and not group.matmuls:
        root = _telling_op(root, ops)
    is_collective = kind_of(root) == "collective" and group.role != "copy"
    ici, dcn = network_time(root, chip, around.slices_by_axis) if is_collective else (0.0, 0.0)
    indexed = [work.op for work in computed if work.role in ("update", "alone") and is_indexed(work.op)]
    starts = max((index_count(op) * LOOP_KERNELS for op in indexed if is_serial(op)), default=1)
    return Kernel(
        root,
        "copy" if group.role == "copy" else kind_of(root),
        ops,
        tuple((array.maker.op, array.tensor) for array in group.writes if array.maker),
        moved.traffic + staged,
        through_hbm,
        sum(mxu_seconds(op, chip) for op in matmuls) * (1 + fitted.FUSED_OPERAND_SHARE * _computes_operand(group)),
        sum(vector_slots(work.op) + cross_lane_slots(work) for work in computed) / chip.vector_rate,
        max((through_hbm + moved.vmem / _VMEM_SPEED) / chip.reached("hbm_rate"), sum(map(issue_seconds, indexed))),
        starts * START_UP_SECONDS if moved.traffic > _LEAST_KERNEL_BYTES or starts > 1 else 0.0,
        sum(matmul_of(op).flops for op in matmuls),
        sum(padded_flops(matmul_of(op), chip) for op in matmuls),
        sum(matmul_of(op).flops / peak_rate(op, chip) for op in matmuls if matmul_of(op).on_mxu),
        network_seconds=ici + dcn + launch_seconds(chip) * (is_collective and not root.params.get("combined")),
        dcn_seconds=dcn,
    )


def _computes_operand(group: Group) -> bool:
    """A cast is done as the tile loads."""
    makers = (array.maker for array in group.lead.inputs)
    return any(work in group.works and work.role == "map" and vector_slots(work.op) for work in makers if work)


class _Moved(NamedTuple):
    traffic: int
    hbm: int
    vmem: int


def _moved(group: Group, works: Iterable[Work], around: Surroundings) -> _Moved:
    reads, writes, beyond = dict(group.reads), {array: array.bytes for array in group.writes}, 0
    is_lookup = False
    for work in works:
        if work.role == "update" or (work.role == "alone" and is_indexed(work.op)):
            reads[work.inputs[0]] = touched = touched_bytes(work.op, around.chip)
            if work.role == "update":
                writes[work.outputs[0]] = touched
            beyond -= touched - least_bytes(work.op, around.chip)
            is_lookup |= is_indexed(work.op)
        elif grid := ragged_grid(work.op):
            beyond += max(0, grid.read_bytes - sum(array.bytes for array in work.inputs))
    sizes = [*reads.items(), *writes.items()]
    traffic = sum(size for _, size in sizes)
    # A change of layout or a lookup is no faster in VMEM, since its shuffles set the pace.
    held = 0 if group.role == "copy" or is_lookup else sum(size for array, size in sizes if array in around.resident)
    return _Moved(traffic, max(0, traffic + beyond - held), held)


def _price_solver(group: Group, chip: Chip) -> Kernel:
    op, traffic = group.lead.op, sum(group.reads.values()) + sum(array.bytes for array in group.writes)
    mxu, vector, steps, passes = solver_time(op, chip)
    writes, moved = tuple((op, tensor) for tensor in op.outputs), round(traffic * passes)
    through_hbm, start_up = moved / chip.reached("hbm_rate"), steps * START_UP_SECONDS
    return Kernel(op, "solver", (op,), writes, moved, moved, mxu, vector, through_hbm, start_up)


def _price_transfer(group: Group, chip: Chip) -> Kernel:
    op, size = group.lead.op, group.lead.outputs[0].tensor.data_bytes
    writes, through_hbm = ((op, group.lead.outputs[0].tensor),), size / chip.reached("hbm_rate")
    start_up, on_link = START_UP_SECONDS, size / chip.host_rate
    return Kernel(op, "transfer", (op,), writes, size, size, 0.0, 0.0, through_hbm, start_up, host_seconds=on_link)


def most_seconds(op: Op, chip: Chip) -> float:
    """For an op that is not priced: ten passes over its arrays, and a factorisation of each matrix, row by row."""
    arrays = op.inputs + op.outputs
    sides = [min(tensor.shape[-2:]) if len(tensor.shape) > 1 else 1 for tensor in arrays]
    moving = 10 * sum(tensor.data_bytes for tensor in arrays) / chip.hbm_rate
    computing = sum(tensor.size * side for tensor, side in zip(arrays, sides)) / chip.vector_rate
    return moving + computing + max(sides, default=1) * START_UP_SECONDS


def price_pallas(call: Op, pallas: PallasKernel, chip: Chip) -> Kernel:
    """Its costliest matmul names it, and stands for it as the maker of its results."""
    shapes = [(op, matmul_of(op), times) for op, times in pallas.matmuls]
    lead = max(shapes, key=lambda each: each[1].flops * each[2])[0] if shapes else call
    traffic = pallas.copied_bytes + sum(moved_bytes(window, call, chip) for window in pallas.windows)
    kernel = Kernel(
        lead._replace(outputs=call.outputs),
        kind_of(lead),
        (call, *(op for op, _, _ in shapes)),
        tuple((call, tensor) for tensor in call.outputs),
        traffic,
        traffic,
        sum(mxu_seconds(op, chip) * times for op, _, times in shapes),
        sum(vector_slots(op) * times for op, times in pallas.work) / chip.vector_rate,
        traffic / chip.reached("hbm_rate"),
        0.0,
        sum(shape.flops * times for _, shape, times in shapes),
        sum(padded_flops(shape, chip) * times for _, shape, times in shapes),
        sum(shape.flops * times / peak_rate(op, chip) for op, shape, times in shapes if shape.on_mxu),
    )
    stepping = max(0.0, pallas.steps * fitted.GRID_STEP_SECONDS / chip.cores - kernel.seconds)
    return replace(kernel, start_up_seconds=START_UP_SECONDS + stepping)


def _telling_op(last: Op, ops: Iterable[Op]) -> Op:
    """A matmul that the vector unit runs still names its kernel."""
    return next((op for op in ops if kind_of(op) == "matmul"), last)
