"""What the compiler does with the VMEM that kernels leave free: it holds arrays there from one kernel to the next."""

from collections.abc import Iterator, Sequence

from tpulint.cost.lowering.fusion import Group
from tpulint.cost.lowering.work import Array
from tpulint.hardware.chips import Chip

_LONGEST_WAIT = 8
"""In kernels, between two uses of an array that is not parked in HBM."""
_LARGEST_SHARE = 0.9
_COMMON_MEMORY = {"v4": 128 * 2**20}
"""CMEM, where the compiler holds arrays on a chip whose VMEM is small."""
_PASSES = 4
"""A copy out to HBM and a copy back, each of which reads and writes."""


def staged_bytes(order: Sequence[Group], chip: Chip) -> Iterator[int]:
    """For each kernel, the traffic of parking its inputs in HBM while they waited for it. It overlaps other work."""
    last_touched: dict[Array, int] = {}
    largest = chip.spare_vmem_bytes * _LARGEST_SHARE
    for index, group in enumerate(order):
        waited = (a for a in group.reads if index - last_touched.get(a, index) > _LONGEST_WAIT)
        yield _PASSES * sum(group.reads[array] for array in waited if array.bytes <= largest)
        last_touched.update(dict.fromkeys((*group.reads, *group.writes), index))


def free_vmem(order: Sequence[Group], chip: Chip) -> list[int]:
    """At each kernel. The largest argument that fits is fetched a kernel ahead."""
    largest = chip.spare_vmem_bytes * _LARGEST_SHARE
    fetched = [
        max(
            (a.bytes for a in group.reads if not a.maker and a.bytes <= largest and not group.lead.op.bodies), default=0
        )
        for group in order
    ]
    return [chip.spare_vmem_bytes - max(fetched[index : index + 2]) for index in range(len(order))]


def held_in_vmem(order: Sequence[Group], chip: Chip) -> set[Array]:
    """The temporaries that never reach HBM. The shortest-lived have the first claim."""
    room, held = free_vmem(order, chip), set()
    last_use = {array: index for index, group in enumerate(order) for array in group.reads}
    lives = [
        (range(index, last_use[array] + 1), array)
        for index, group in enumerate(order)
        for array in group.writes
        if array in last_use and not array.is_result
    ]
    for life, array in sorted(lives, key=lambda each: (len(each[0]), -each[1].bytes)):
        is_brief = len(life) <= longest_life(array.bytes, chip)
        if is_brief and all(room[index] >= array.bytes and not order[index].lead.op.bodies for index in life):
            held.add(array)
            for index in life:
                room[index] -= array.bytes
    return held


def unstaged_bytes(group: Group, chip: Chip) -> int:
    """What a kernel reads and writes in HBM even if the compiler holds all that it can in VMEM."""
    sizes = {**group.reads, **{array: array.bytes for array in group.writes}}
    room, size = chip.spare_vmem_bytes + _COMMON_MEMORY.get(chip.name, 0), 0
    for array, moved in sorted(sizes.items(), key=lambda item: -item[1]):
        if array.maker and not array.is_result and array.bytes <= room:
            room -= array.bytes
        else:
            size += moved
    return size


def longest_life(size: int, chip: Chip) -> int:
    """In kernels, of an array that never leaves VMEM. One that crowds out the others is soon evicted."""
    return 4 if 2 * size > chip.spare_vmem_bytes else 16
