"""What one traced call does at each source line: its arrays, its time and its memory."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise, permutations
from typing import NamedTuple

from tpulint.cost.breakdown import Breakdown, Cost, Line
from tpulint.cost.layout.hbm import bytes_in_tile, hbm_bytes, tile_growth
from tpulint.cost.layout.mxu import Padded, padded_shape
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import TargetSummary
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import Matmul, matmul_of
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Op, Spec, Tensor


class LineArray(NamedTuple):
    tensor: Tensor
    """One device's shard."""
    padded: tuple[int, ...] | None
    """None where the compiler also rearranges it, as for a convolution over a few images."""
    stored_bytes: int
    spec: Spec | None
    """None with no mesh, and inside a `shard_map`."""


class LineMatmul(NamedTuple):
    left: str
    right: str
    shape: Matmul
    padded: Padded


class LineFacts(NamedTuple):
    own: Cost
    """Nothing, if its ops are all fused into the kernels of other lines."""
    seconds_under: float
    """With that of the code that it calls."""
    bytes_at_peak: int
    """Of the arrays that it, or the code that it calls, has made."""
    arrays: list[LineArray]
    """The operands and results of matmuls, and then the largest."""
    matmuls: list[LineMatmul]


class CallLines:
    """Lines are by real path."""

    def __init__(self, summary: TargetSummary, timeline: Timeline) -> None:
        self.summary, self._timeline = summary, timeline
        real, breakdown = functools.cache(os.path.realpath), Breakdown(timeline)
        self.own = {Line(real(line.path), line.number): cost for line, cost in breakdown.lines.items() if line}
        self.under = {Line(real(line.path), line.number): each for line, each in breakdown.seconds_under.items()}
        self.leaving: set[Line] = set()
        """Those that call straight into another file."""
        self._ops: dict[Line, list[Op]] = defaultdict(list)

        @functools.cache
        def lines_of(frames: tuple[tuple[str, int], ...]) -> list[Line]:
            lines = [Line(real(path), number) for path, number in frames]
            self.leaving.update(caller for callee, caller in pairwise(lines) if caller.path != callee.path)
            return list(dict.fromkeys(lines))

        for op, _ in timeline.ops():
            for line in lines_of(tuple(frame[:2] for frame in op.frames)):
                self._ops[line].append(op)
        self._held = Counter[Line]()
        for held in timeline.memory.at_peak:
            for line in lines_of(tuple(frame[:2] for frame in held.op.frames)) if held.op else ():
                self._held[line] += held.bytes
        lowered = [schedule.lowered for schedule, _ in timeline.runs]
        made = (array for each in lowered for work in each.works if work.role != "copy" for array in work.outputs)
        self._stored = {array.tensor.id: array.bytes for array in made}

    def runs(self, line: Line) -> bool:
        return line in self._ops

    def at(self, line: Line) -> LineFacts:
        ops, chip = self._ops[line], self._timeline.chip
        products = [op for op in ops if kind_of(op) == "matmul"]
        others = sorted(_tensors(ops), key=lambda tensor: -tensor.data_bytes)
        arrays: dict[object, LineArray] = {}
        for tensor in (*_tensors(products), *others):
            if (key := (str(tensor), spec := self._spec(tensor))) not in arrays:
                stored = self._stored.get(tensor.id) or hbm_bytes(tensor, chip)
                arrays[key] = LineArray(tensor, _padded(tensor, stored, chip), stored, spec)
        shapes = dict.fromkeys((str(op.inputs[0]), str(op.inputs[1]), matmul_of(op)) for op in products)
        matmuls = [LineMatmul(*each, padded_shape(each[2], chip)) for each in shapes if each[2].on_mxu]
        own, under = self.own.get(line, Cost()), self.under.get(line, 0)
        return LineFacts(own, under, self._held[line], list(arrays.values()), matmuls)

    def _spec(self, tensor: Tensor) -> Spec | None:
        if not (sharding := self._timeline.program.sharding):
            return None
        return sharding.specs.get(tensor.id)


def _tensors(ops: list[Op]) -> Iterator[Tensor]:
    return (tensor for op in ops for tensor in (*op.inputs, *op.outputs) if tensor.shape and tensor.size)


def _padded(tensor: Tensor, stored_bytes: int, chip: Chip) -> tuple[int, ...] | None:
    """The shape that takes that many bytes once two of its axes are tiled."""
    shape = list(tensor.shape)
    if len(shape) == 1:
        return (stored_bytes * 8 // tensor.bits,) if stored_bytes else None
    for lane, sublane in permutations(reversed(range(len(shape))), 2):
        if bytes_in_tile(tensor, shape[lane], shape[sublane], chip) == stored_bytes:
            area, _ = tile_growth(shape[lane], shape[sublane], tensor.bits, chip)
            shape[lane] += -shape[lane] % LANES
            shape[sublane] = area // shape[lane]
            return tuple(shape)
    return None
