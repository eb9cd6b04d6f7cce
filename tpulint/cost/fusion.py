"""Groups a block's ops into the kernels that XLA would make, to find which arrays pass through HBM."""

from collections import defaultdict
from dataclasses import dataclass

from tpulint.cost.chips import Chip
from tpulint.cost.kinds import kind_of
from tpulint.cost.layout import hbm_bytes
from tpulint.cost.mxu import mxu_seconds
from tpulint.cost.views import moves_lanes, reshape_copies
from tpulint.graph import Block, Op, Tensor

_MOST_RECOMPUTES = 4
_OPAQUE = ("control", "unpriced")


@dataclass(frozen=True)
class Kernel:
    root: Op
    ops: tuple[Op, ...]
    writes: tuple[tuple[Op, Tensor], ...]
    traffic_bytes: int
    compute_seconds: float
    memory_seconds: float

    @property
    def has_matmul(self) -> bool:
        return kind_of(self.root) == "matmul"

    @property
    def seconds(self) -> float:
        return max(self.compute_seconds, self.memory_seconds)


def fuse(block: Block, chip: Chip) -> list[Kernel]:
    grouping = _Grouping(block)
    members: dict[int, list[int]] = defaultdict(list)
    for index, roots in enumerate(grouping.roots):
        for root in roots:
            members[root].append(index)
    kernels = (grouping.kernel(root, indices, chip) for root, indices in sorted(members.items()))
    return [kernel for kernel in kernels if kernel]


class _Grouping:
    """Gives each op, by its index, the roots of the kernels that compute it. A cheap op may be in several."""

    def __init__(self, block: Block) -> None:
        self.ops = block.ops
        self.kinds = [kind_of(op) for op in self.ops]
        self.results = {tensor.id for tensor in block.outputs}
        self.producer = {tensor.id: index for index, op in enumerate(self.ops) for tensor in op.outputs}
        self.readers: dict[int, list[int]] = defaultdict(list)
        for index, op in enumerate(self.ops):
            for tensor in op.inputs:
                self.readers[tensor.id].append(index)
        self.roots: list[frozenset[int]] = [frozenset()] * len(self.ops)
        self._place_anchors_and_epilogues()
        self._fuse_into_consumers()

    def _consumers(self, index: int) -> list[int]:
        return [reader for tensor in self.ops[index].outputs for reader in self.readers[tensor.id]]

    def _is_result(self, index: int) -> bool:
        return any(tensor.id in self.results for tensor in self.ops[index].outputs)

    def _is_view(self, index: int) -> bool:
        op, kind = self.ops[index], self.kinds[index]
        return (
            kind == "marker"
            or (kind == "reshape" and not reshape_copies(op))
            or (kind == "transpose" and not moves_lanes(op))
        )

    def _feeds_only_matmuls(self, index: int, depth: int = 4) -> bool:
        return not self._is_result(index) and all(
            self.kinds[reader] == "matmul"
            or (
                depth > 0
                and (self._is_view(reader) or self.kinds[reader] == "elementwise")
                and self._feeds_only_matmuls(reader, depth - 1)
            )
            for reader in self._consumers(index)
        )

    def _fuses(self, index: int) -> bool:
        """Whether the op can be computed inside the kernel that reads its result."""
        kind = self.kinds[index]
        if kind in ("elementwise", "broadcast", "slice", "random") or self._is_view(index):
            return True
        return kind in ("transpose", "concatenate") and self._feeds_only_matmuls(index)

    def _place_anchors_and_epilogues(self) -> None:
        """Start a kernel at each op that cannot fuse, and hang on a matmul the work that follows it."""
        waits_for: dict[int, int] = {}  # by tensor: the last kernel that must end before it exists
        streams_from: dict[int, int] = {}  # by tensor: the matmul that yields it tile by tile
        sibling_reductions: dict[object, int] = {}
        for index, (op, kind) in enumerate(zip(self.ops, self.kinds)):
            latest = max((waits_for.get(tensor.id, -1) for tensor in op.inputs), default=-1)
            streamed = [tensor for tensor in op.inputs if streams_from.get(tensor.id) == latest]
            in_step = kind in ("elementwise", "transpose") or self._is_view(index)
            if streamed and in_step and all(out.size == streamed[0].size for out in op.outputs):
                self.roots[index] = frozenset({latest})
                streams_from.update((out.id, latest) for out in op.outputs)
            elif kind == "reduction" and "axes" in op.params:
                # Reductions of the same shape, such as a mean and a variance, share one pass.
                sibling = sibling_reductions.setdefault((latest, op.inputs[0].shape, op.params["axes"]), index)
                self.roots[index] = frozenset({latest if streamed else sibling})
                latest = index
            elif not self._fuses(index):
                self.roots[index] = frozenset({index})
                latest = index
                if kind == "matmul":
                    streams_from[op.outputs[0].id] = index
            waits_for.update((out.id, latest) for out in op.outputs)

    def _fuse_into_consumers(self) -> None:
        for index in reversed(range(len(self.ops))):
            if self.roots[index]:
                continue
            op, consumers = self.ops[index], self._consumers(index)
            roots = frozenset(root for reader in consumers for root in self.roots[reader])
            stored = self._is_result(index) or any(self.kinds[reader] in _OPAQUE for reader in consumers)
            # Recomputing an op in each reader pays only while it reads no more than it would write.
            full_inputs = {tensor.id for tensor in op.inputs if self._is_full(tensor, op)}
            dear = len(roots) > (1 if len(full_inputs) > 1 else _MOST_RECOMPUTES) and bool(full_inputs)
            self.roots[index] = frozenset({index}) if stored or dear else roots

    def _is_full(self, tensor: Tensor, reader: Op) -> bool:
        made_up = tensor.id in self.producer and self.kinds[self.producer[tensor.id]] == "broadcast"
        return not made_up and bool(reader.outputs) and tensor.size >= reader.outputs[0].size

    def kernel(self, root: int, indices: list[int], chip: Chip) -> Kernel | None:
        if self.kinds[root] in _OPAQUE or all(self._is_view(index) for index in indices):
            return None
        ops = tuple(self.ops[index] for index in indices)
        inside = {tensor.id for op in ops for tensor in op.outputs}
        reads: dict[int, int] = defaultdict(int)
        for op in ops:
            for position, tensor in enumerate(op.inputs):
                if tensor.id not in inside:
                    touched = reads[tensor.id] + _bytes_read(op, position, chip)
                    reads[tensor.id] = min(touched, _bytes(tensor, chip))
        writes = tuple(
            (self.ops[index], tensor)
            for index in indices
            for tensor in self.ops[index].outputs
            if tensor.id in self.results
            or any(not self.roots[reader] <= self.roots[index] for reader in self.readers[tensor.id])
        )
        traffic = sum(reads.values()) + sum(_bytes(_updated_part(op) or tensor, chip) for op, tensor in writes)
        compute = mxu_seconds(self.ops[root], chip) if self.kinds[root] == "matmul" else 0.0
        return Kernel(self.ops[root], ops, writes, traffic, compute, traffic / chip.hbm_rate)


def _bytes(tensor: Tensor, chip: Chip) -> int:
    # Scalars live in registers.
    return hbm_bytes(tensor, chip) if tensor.shape else 0


def _updated_part(op: Op) -> Tensor | None:
    """A scatter works in place, so it touches only as much of its operand as it has updates."""
    if kind_of(op) != "scatter":
        return None
    return op.inputs[1 if op.primitive == "dynamic_update_slice" else 2]


def _bytes_read(op: Op, position: int, chip: Chip) -> int:
    if position == 0 and op.primitive in ("slice", "dynamic_slice", "gather"):
        return _bytes(op.outputs[0], chip)
    return _bytes((position == 0 and _updated_part(op)) or op.inputs[position], chip)
