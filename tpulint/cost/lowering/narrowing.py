"""The MXU reads f32 as bf16 at the default precision, so the compiler stores as bf16 what only matmuls read."""

from collections import Counter, defaultdict

from tpulint.cost.lowering.precision import precision_passes
from tpulint.cost.lowering.work import Array, Lowered, Work
from tpulint.ir.primitives import kind_of

_MOVES_DATA = ("copy", "slice", "join")


def narrow_operands(lowered: Lowered) -> None:
    late = _computed_by_reader(lowered)
    readers: dict[Array, list[Work]] = defaultdict(list)
    narrowed: set[Array] = set()
    for work in reversed(lowered.works):
        for array in work.outputs:
            is_fixed = array.is_result or work.op.bodies or work.role in ("pallas", "transfer")
            can_narrow = array.tensor.dtype == "f32" and readers[array] and not is_fixed
            if can_narrow and all(_needs_only_bf16(work, reader, narrowed) for reader in readers[array]):
                narrowed.add(array)
                array.bytes //= 1 if work in late else 2
        for array in work.inputs:
            readers[array].append(work)


def _computed_by_reader(lowered: Lowered) -> set[Work]:
    """Elementwise work that reads a value twice, as GELU and norms do, is done inside the matmul that needs it."""
    reads = Counter(array for work in lowered.works for array in set(work.inputs))
    late: set[Work] = set()
    for work in lowered.works:
        if work.role == "map" and work.outputs:
            full = (array for array in work.inputs if array.tensor.size == work.outputs[0].tensor.size)
            made = [array for array in full if array.maker and array.maker.role != "fill"]
            if all(reads[array] > 1 or array.maker in late for array in made):
                late.add(work)
    return late


def _needs_only_bf16(maker: Work, reader: Work, narrowed: set[Array]) -> bool:
    if reader.role == "matmul":
        return precision_passes(reader.op) == 1
    is_lookup = kind_of(reader.op) == "gather" and maker.role != "copy"
    return (reader.role in _MOVES_DATA or is_lookup) and narrowed.issuperset(reader.outputs)
