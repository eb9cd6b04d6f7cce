"""The MXU reads f32 as bf16 at the default precision, so the compiler stores as bf16 what only matmuls read."""

from collections import defaultdict

from tpulint.cost.lowering import Array, Lowered, Work
from tpulint.cost.precision import precision_passes

_MOVES_DATA = ("copy", "slice", "join")


def narrow_operands(lowered: Lowered) -> None:
    readers: dict[Array, list[Work]] = defaultdict(list)
    narrowed: set[Array] = set()
    for work in reversed(lowered.works):
        for array in work.outputs:
            can_narrow = array.tensor.dtype == "f32" and readers[array] and not array.is_result and not work.op.bodies
            if can_narrow and all(_needs_only_bf16(work, reader, narrowed) for reader in readers[array]):
                narrowed.add(array)
                array.bytes //= 2
        for array in work.inputs:
            readers[array].append(work)


def _needs_only_bf16(maker: Work, reader: Work, narrowed: set[Array]) -> bool:
    if reader.role == "matmul":
        return precision_passes(reader.op) == 1
    is_lookup = reader.op.primitive == "gather" and maker.role != "copy"
    return (reader.role in _MOVES_DATA or is_lookup) and narrowed.issuperset(reader.outputs)
