"""Adds up a program's work, with loops multiplied in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tpulint.cost.chips import Chip
from tpulint.cost.fusion import Kernel, fuse
from tpulint.cost.kinds import COUNTED, kind_of
from tpulint.cost.layout import hbm_bytes
from tpulint.cost.mxu import Matmul, matmul_of, padded_flops
from tpulint.graph import Block, Op, Program


class Run(NamedTuple):
    """A block, and how often one call runs it."""

    block: Block
    kernels: list[Kernel]
    times: int


class MatmulUse(NamedTuple):
    op: Op
    shape: Matmul
    times: int


def _runs(block: Block, chip: Chip, times: int) -> list[Run]:
    runs = [Run(block, fuse(block, chip), times)]
    for op in block.ops:
        if kind_of(op) == "control" and op.trips != 0:
            bodies = [_runs(body, chip, times * (op.trips or 1)) for body in op.bodies]
            if op.primitive == "cond":
                bodies = [max(bodies, key=_seconds)]
            runs += [run for body in bodies for run in body]
    return runs


def _seconds(runs: list[Run]) -> float:
    return sum(kernel.seconds * run.times for run in runs for kernel in run.kernels)


@dataclass
class Estimate:
    program: Program
    chip: Chip
    runs: list[Run] = field(init=False)

    def __post_init__(self) -> None:
        self.runs = _runs(self.program.body, self.chip, 1)

    def ops(self) -> Iterator[tuple[Op, int]]:
        return ((op, run.times) for run in self.runs for op in run.block.ops)

    def kernels(self) -> Iterator[tuple[Kernel, int]]:
        return ((kernel, run.times) for run in self.runs for kernel in run.kernels)

    @cached_property
    def matmuls(self) -> list[MatmulUse]:
        return [MatmulUse(op, matmul_of(op), times) for op, times in self.ops() if kind_of(op) == "matmul"]

    @cached_property
    def matmul_flops(self) -> int:
        return sum(use.shape.flops * use.times for use in self.matmuls)

    @cached_property
    def padded_matmul_flops(self) -> int:
        return sum(padded_flops(use.shape, self.chip) * use.times for use in self.matmuls)

    @cached_property
    def argument_bytes(self) -> int:
        return sum(hbm_bytes(tensor, self.chip) for tensor in self.program.body.inputs)

    @cached_property
    def traffic_bytes(self) -> int:
        return sum(kernel.traffic_bytes * times for kernel, times in self.kernels())

    @cached_property
    def seconds(self) -> float:
        return _seconds(self.runs)

    @cached_property
    def bound(self) -> Literal["compute", "memory"]:
        computing = sum(k.seconds * times for k, times in self.kernels() if k.compute_seconds > k.memory_seconds)
        return "compute" if computing > self.seconds / 2 else "memory"

    @cached_property
    def op_counts(self) -> dict[str, int]:
        counts = Counter(dict.fromkeys(COUNTED, 0))
        for op, times in self._working_ops():
            counts[kind_of(op)] += times
        return dict(counts)

    @cached_property
    def op_bytes(self) -> dict[str, int]:
        """What each kind of op reads and writes, before fusion and padding."""
        sizes = Counter(dict.fromkeys(COUNTED, 0))
        for op, times in self._working_ops():
            sizes[kind_of(op)] += times * sum(tensor.data_bytes for tensor in op.inputs + op.outputs)
        return dict(sizes)

    def _working_ops(self) -> Iterator[tuple[Op, int]]:
        return ((op, times) for op, times in self.ops() if kind_of(op) not in ("marker", "control"))

    @cached_property
    def unpriced(self) -> tuple[str, ...]:
        """The primitives that the figures leave out."""
        return tuple(sorted({op.primitive for op, _ in self.ops() if kind_of(op) == "unpriced"}))

    @cached_property
    def open_loops(self) -> list[Op]:
        """Loops whose trip count depends on the data. The figures count one trip."""
        return [op for op, _ in self.ops() if op.trips is None]
