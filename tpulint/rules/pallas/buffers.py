"""What a Pallas kernel needs of the memory on the core, as `benchmarks/compiler/record_pallas.py` measured."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tpulint.cost.layout.pallas import block_bytes, block_of, pinned_bytes
from tpulint.cost.lowering.work import Array
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.schedule import Schedule
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import matmul_of
from tpulint.ir.pallas import MATMUL, PallasKernel, Space, Window, kernel_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame, Op, Tensor

_KIB, _MIB = 2**10, 2**20
_DEFAULT_LIMITS = {
    **dict.fromkeys(("v2", "v3", "v4", "v4i", "v5e", "v5p"), 16 * _MIB),
    **dict.fromkeys(("v6e", "v7", "v7x"), 32 * _MIB),
}
"""On a chip that is not here, only the size of its VMEM is held against a kernel."""
_HELD_SHARE = 0.8
"""Of the size of a value that a kernel must hold. The compiler took from 0.7 to 1.2 times the size."""
_LONGEST_STREAMED = 2 * LANES
"""The compiler lays out anew the left side of a matmul that contracts over more."""


class Buffer(NamedTuple):
    name: str
    tensor: Tensor
    copies: int
    bytes: int
    """Of all its copies, padded."""
    written_at: Frame | None = None

    @property
    def growth(self) -> float:
        return self.bytes / (self.copies * self.tensor.data_bytes or 1)


class Need(NamedTuple):
    """Of one memory, by one kernel."""

    call: Op
    kernel: PallasKernel
    space: Space
    buffers: tuple[Buffer, ...]
    """Largest first."""
    limit: int
    capacity: int
    avoidable_bytes: int = 0
    """The buffers of the operands that XLA may place whole in the VMEM beyond the limit."""
    held: Buffer | None = None
    """The largest value that the kernel computes and must keep. Its bytes are an estimate."""

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.buffers)

    @property
    def certain_bytes(self) -> int:
        return self.buffer_bytes - self.avoidable_bytes

    @property
    def likely_bytes(self) -> int:
        return self.buffer_bytes + (self.held.bytes if self.held else 0)


def memory_needs(timeline: Timeline) -> Iterator[Need]:
    """Also of the kernels in a branch that never runs, since they must compile too."""
    chip = timeline.chip
    for schedule in _every_schedule(timeline.schedule):
        for index, slot in enumerate(schedule.slots):
            work = slot.group.lead
            if work.role != "pallas" or not (kernel := kernel_of(work.op)):
                continue
            # XLA moves an argument or a result of the call only while some other kernel runs.
            is_first, is_last = (schedule is timeline.schedule and index == end for end in (0, len(schedule.slots) - 1))
            movable = [array.maker is not None or not is_first for array in work.inputs]
            movable += [not array.is_result or not is_last for array in work.outputs]
            arrays = [array if can else None for array, can in zip(work.inputs + work.outputs, movable)]
            yield _vmem_need(work.op, kernel, arrays, chip)
            smem = 16 * _KIB if chip.name in ("v2", "v3") else _MIB
            yield Need(work.op, kernel, "smem", _buffers(work.op, kernel, "smem", chip), smem, smem)


def _every_schedule(schedule: Schedule) -> Iterator[Schedule]:
    yield schedule
    for slot in schedule.slots:
        for body in slot.bodies:
            yield from _every_schedule(body)


def _vmem_need(call: Op, kernel: PallasKernel, movable: Sequence[Array | None], chip: Chip) -> Need:
    default = kernel.flag_limit or _DEFAULT_LIMITS.get(chip.name, chip.vmem_bytes)
    limit = min(kernel.vmem_limit or default, chip.vmem_bytes)
    savings: dict[Array, int] = {}
    for window in kernel.windows:
        if window.space == "vmem" and (array := movable[window.operand]):
            savings[array] = savings.get(array, 0) + _window_buffer(window, call, chip).bytes
    buffers, avoidable = _buffers(call, kernel, "vmem", chip), _most_saved(savings, chip.vmem_bytes - limit)
    return Need(call, kernel, "vmem", buffers, limit, chip.vmem_bytes, avoidable, _held_value(kernel, chip))


def fits_in_vmem(call: Op, kernel: PallasKernel, chip: Chip) -> bool:
    need = _vmem_need(call, kernel, [None] * len(call.inputs + call.outputs), chip)
    return need.likely_bytes <= need.limit


def _most_saved(savings: dict[Array, int], room: int) -> int:
    """By the best choice of arrays that fit in the room together."""
    best = {0: 0}
    for array, saving in savings.items():
        for taken, saved in list(best.items()):
            if taken + array.bytes <= room:
                best[taken + array.bytes] = max(best.get(taken + array.bytes, 0), saved + saving)
    return max(best.values())


def _buffers(call: Op, kernel: PallasKernel, space: Space, chip: Chip) -> tuple[Buffer, ...]:
    buffers = [_window_buffer(window, call, chip) for window in kernel.windows if window.space == space]
    buffers += [Buffer(s.name, s.tensor, 1, pinned_bytes(s.tensor, chip)) for s in kernel.scratch if s.space == space]
    return tuple(sorted(buffers, key=lambda buffer: -buffer.bytes))


def _window_buffer(window: Window, call: Op, chip: Chip) -> Buffer:
    """The next block arrives in a second buffer while the kernel works on the first."""
    copies = 1 if window.stays else window.buffers or 2
    return Buffer(
        window.name, block_of(window, call), copies, copies * block_bytes(window, call, chip), window.written_at
    )


def _held_value(kernel: PallasKernel, chip: Chip) -> Buffer | None:
    """Most values pass through the registers piece by piece. One that waits for its own reduction cannot."""
    held: list[Buffer] = []
    computed: dict[int, int] = {}
    reduced: dict[tuple[int, ...], int] = {}

    def hold(name: str, tensor: Tensor) -> None:
        held.append(Buffer(name, tensor, 1, round(_HELD_SHARE * pinned_bytes(tensor, chip))))

    for position, (op, _) in enumerate(kernel.work):
        for tensor in op.inputs:
            if computed.get(tensor.id, position) < reduced.get(tensor.shape, -1):
                hold("which is read again after a reduction", tensor)
        if op.primitive == MATMUL and matmul_of(op).k > _LONGEST_STREAMED:
            hold("the left side of a matmul", op.inputs[0])
        if kind_of(op) == "reduction":
            reduced[op.inputs[0].shape] = position
        elif kind_of(op) in ("elementwise", "matmul"):
            computed.update((tensor.id, position) for tensor in op.outputs if tensor.dtype.startswith(("f", "bf")))
    return max(held, key=lambda value: value.bytes, default=None)
