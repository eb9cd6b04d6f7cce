"""Adds up a program's work, with loops multiplied in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tpulint.cost.chips import Chip
from tpulint.cost.kernels import Kernel
from tpulint.cost.kinds import COUNTED, kind_of
from tpulint.cost.layout import hbm_bytes
from tpulint.cost.liveness import MemoryUse, memory_use
from tpulint.cost.mxu import Matmul, matmul_of, padded_flops
from tpulint.cost.plan import Plan, plan_call
from tpulint.graph import Op, Program


class MatmulUse(NamedTuple):
    op: Op
    shape: Matmul
    times: int


@dataclass
class Estimate:
    program: Program
    chip: Chip
    plan: Plan = field(init=False)
    runs: list[tuple[Plan, int]] = field(init=False)
    """Each block, and how often one call runs it."""

    def __post_init__(self) -> None:
        self.plan = plan_call(self.program, self.chip)
        self.runs = list(self.plan.with_bodies())

    def ops(self) -> Iterator[tuple[Op, int]]:
        return ((op, times) for plan, times in self.runs for op in plan.block.ops)

    def kernels(self) -> Iterator[tuple[Kernel, int]]:
        return ((step.kernel, times) for plan, times in self.runs for step in plan.steps if step.kernel)

    @cached_property
    def memory(self) -> MemoryUse:
        return memory_use(self.program, self.plan, self.chip)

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
        return self.plan.seconds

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
