"""The least HBM that a call needs once the compiler has rematerialised, which it does when a program does not fit.

It drops an array that is waiting for a later kernel, and runs its maker again. It cannot do that for what the kernel
at hand reads and writes, or for the results of loops, Pallas kernels, updates in place and sums between devices.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tpulint.cost.lowering.work import Array
from tpulint.cost.memory.liveness import Buffer, MemoryUse, buffers_of, left_in_hbm, totals_of
from tpulint.cost.timing.schedule import Schedule, Slot
from tpulint.hardware.chips import Chip
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward, primitive_of
from tpulint.ir.program import Tensor

_LONGEST_REPLAY = 2
"""In kernels, from arrays that stay to one that is dropped."""
_SMALL = 1 / 8
"""Of an array. It is worth keeping one this much smaller in its place."""
_MOMENTS = 8
"""Of each sort of fullest moment, so many are tried. Any one of them is a lower bound."""
Share = Callable[[Tensor], float]


def least_bytes(use: MemoryUse, schedule: Schedule, chip: Chip, margin: float, share: Share = lambda _: 1) -> float:
    """With the temporaries overestimated by `margin`, and with only a `share` of each array."""
    fixed = sum(array.bytes * share(array.tensor) for array in use.at_peak if array.role != "temporary")
    results = sum(array.bytes * share(array.tensor) for array in use.at_peak if array.role == "result")
    estimated = sum(array.bytes * share(array.tensor) for array in use.at_peak if array.role == "temporary")
    return fixed + min(estimated, _least_temporaries(schedule, chip, share, results)) / (1 + margin)


def _least_temporaries(schedule: Schedule, chip: Chip, share: Share, lent: float) -> float:
    """Up to `lent` bytes of results hold temporaries until they are written."""
    if not schedule.slots:
        return 0
    slots, (buffers, births) = schedule.slots, buffers_of(schedule)
    in_pieces = set(_in_pieces(slots, chip))
    buffers = [buffer for buffer in left_in_hbm(buffers, schedule, chip) if buffer.array not in in_pieces]
    makers = {array: slot for slot in slots for array in slot.group.writes}
    inner = [max((_least_temporaries(body, chip, share, 0) for body in slot.bodies), default=0) for slot in slots]
    live = [size + more for size, more in zip(totals_of(buffers, len(slots)), inner)]
    touched = [sum(array.bytes for array in (*slot.group.reads, *slot.group.writes) if array.maker) for slot in slots]
    moments = {i for sizes in (live, touched) for i in sorted(range(len(slots)), key=sizes.__getitem__)[-_MOMENTS:]}

    def needed(index: int) -> float:
        waiting = [buffer for buffer in buffers if buffer.first <= index <= buffer.last]
        kept = sum(size * share(array.tensor) for array, size in _kept(waiting, slots[index], makers))
        empty = sum(array.bytes * share(array.tensor) for array, born in births.items() if born > index)
        return kept + inner[index] - min(lent, empty)

    return max(0, *map(needed, moments))


def _in_pieces(slots: list[Slot], chip: Chip) -> Iterator[Array]:
    """A collective matmul (windowed einsum) never holds the operand that it gathers, or the sum that it scatters.

    Nor need attention hold all its scores, if those of one head fit in VMEM and no backward pass reads them.
    """
    readers: dict[Array, list[Slot]] = defaultdict(list)
    for slot in slots:
        for array in slot.group.reads:
            readers[array].append(slot)

    def implies(slot: Slot, collective: str) -> bool:
        return primitive_of(slot.op).collective == collective and bool(slot.op.params.get("implied"))

    for slot in slots:
        for array in slot.group.writes:
            is_gathered = implies(slot, "all-gather") and all(array in each.group.operands for each in readers[array])
            is_scattered = slot.group.matmuls and all(implies(each, "reduce-scatter") for each in readers[array])
            if is_gathered or is_scattered or _are_small_scores(array, slot, readers[array], chip):
                yield array


def _are_small_scores(array: Array, maker: Slot, readers: list[Slot], chip: Chip) -> bool:
    heads = [matmul_of(work.op).batch for work in maker.group.works if work.op.primitive == "dot_general"]
    is_small = any(count > 1 and array.bytes / count <= chip.vmem_bytes for count in heads)
    is_forward = not any(is_backward(work.op) for each in readers for work in each.group.works)
    return is_small and is_forward and any(array in each.group.operands for each in readers)


def _kept(buffers: list[Buffer], at_hand: Slot, makers: dict[Array, Slot]) -> Iterator[tuple[Array, int]]:
    """Each with its bytes. One that waits can be copied to a layout with no padding."""
    in_use = {*at_hand.group.reads, *at_hand.group.writes}
    kept = set(in_use)

    def can_make(array: Array, kernels: int, small: float) -> bool:
        if array in kept or array not in makers or array.is_result or array.bytes <= small:
            return True
        maker = makers[array]
        return kernels > 0 and _repeats(maker) and all(can_make(each, kernels - 1, small) for each in maker.group.reads)

    for array in (buffer.array for buffer in sorted(buffers, key=lambda buffer: buffer.first)):
        if array in in_use:
            yield array, array.bytes
        elif not can_make(array, _LONGEST_REPLAY, _SMALL * array.bytes):
            kept.add(array)
            yield array, min(array.bytes, array.tensor.data_bytes)


def _repeats(slot: Slot) -> bool:
    is_sum = primitive_of(slot.op).collective in ("all-reduce", "reduce-scatter")
    return not (slot.bodies or is_sum or slot.group.role in ("pallas", "update"))
