"""Adds up a program's work, with loops multiplied in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.memory.liveness import MemoryUse, memory_use
from tpulint.cost.memory.roles import bytes_by_role
from tpulint.cost.timing.host import Feed, host_feed
from tpulint.cost.timing.kernels import Kernel, most_seconds
from tpulint.cost.timing.offload import host_peak_bytes
from tpulint.cost.timing.schedule import Schedule, Slot, schedule_call
from tpulint.hardware.chips import Chip
from tpulint.ir.matmul import Matmul, matmul_of
from tpulint.ir.pallas import PallasKernel, kernel_of
from tpulint.ir.primitives import COUNTED, kind_of
from tpulint.ir.program import Op, Program


class MatmulUse(NamedTuple):
    op: Op
    shape: Matmul
    times: int


@dataclass
class Timeline:
    program: Program
    chip: Chip
    schedule: Schedule = field(init=False)
    runs: list[tuple[Schedule, int]] = field(init=False)
    """Each block, and how often one call runs it."""

    def __post_init__(self) -> None:
        self.schedule = schedule_call(self.program, self.chip)
        self.runs = list(self.schedule.with_bodies())

    def ops(self) -> Iterator[tuple[Op, int]]:
        return ((op, times) for schedule, times in self.runs for op in schedule.block.ops)

    def kernels(self) -> Iterator[tuple[Kernel, int]]:
        return ((slot.kernel, times) for schedule, times in self.runs for slot in schedule.slots if slot.kernel)

    def slots(self) -> Iterator[tuple[Slot, Kernel, int]]:
        """As `kernels`, each after its slot, which has the arrays that it reads and writes."""
        return ((slot, slot.kernel, times) for schedule, times in self.runs for slot in schedule.slots if slot.kernel)

    def time_in(self, kernels: Iterable[Kernel]) -> dict[Kernel, float]:
        """Of each, over all its runs in one call."""
        chosen = set(kernels)
        return (
            {kernel: kernel.seconds * times for kernel, times in self.kernels() if kernel in chosen} if chosen else {}
        )

    @cached_property
    def memory(self) -> MemoryUse:
        return memory_use(self.program, self.schedule, self.chip)

    def memory_by_role(self) -> dict[str, int]:
        """The bytes of weights, optimizer, gradients and activations at the peak, which they add up to."""
        return bytes_by_role(self.program, self.memory.at_peak)

    @cached_property
    def matmuls(self) -> list[MatmulUse]:
        ops = (*self.ops(), *self._kernel_matmuls())
        return [MatmulUse(op, matmul_of(op), times) for op, times in ops if kind_of(op) == "matmul"]

    @cached_property
    def pallas_calls(self) -> list[tuple[Op, PallasKernel, int]]:
        return [(op, kernel, times) for op, times in self.ops() if (kernel := kernel_of(op))]

    def _kernel_matmuls(self) -> Iterator[tuple[Op, int]]:
        return ((op, calls * times) for _, kernel, calls in self.pallas_calls for op, times in kernel.matmuls)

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
        return self.schedule.seconds

    @property
    def mxu_use(self) -> float:
        """The time that the useful FLOPs would take at the chip's peak rate, over the step's."""
        return sum(kernel.useful_seconds * times for kernel, times in self.kernels()) / (self.seconds or 1)

    @property
    def intensity(self) -> float:
        """FLOPs for each byte that the kernels move through HBM, to set against the chip's ridge."""
        return self.matmul_flops / (sum(kernel.hbm_bytes * times for kernel, times in self.kernels()) or 1)

    @cached_property
    def feed(self) -> Feed:
        return host_feed(self.program)

    @property
    def host_seconds(self) -> float:
        """To copy the batch to the device. It is no part of `seconds`, since prefetching hides it."""
        return self.feed.likely / self.chip.host_rate

    @cached_property
    def bound_shares(self) -> dict[str, float]:
        """Of the time, by what limits each kernel, and what it takes to start them."""
        shares = dict.fromkeys(("mxu", "vector", "memory", "network", "host", "start-up"), 0.0)
        for kernel, times in self.kernels():
            shares[kernel.bound] += (kernel.seconds - kernel.start_up_seconds) * times / (self.seconds or 1)
            shares["start-up"] += kernel.start_up_seconds * times / (self.seconds or 1)
        return shares

    @cached_property
    def network_seconds(self) -> float:
        """The part of `seconds` that is in collectives: their time that no work hides."""
        return sum(kernel.seconds * times for kernel, times in self.kernels() if kernel.kind == "collective")

    @cached_property
    def hidden_network_seconds(self) -> float:
        """The rest of the collectives' time, which is no part of `seconds`."""
        return sum(kernel.hidden_seconds * times for kernel, times in self.kernels() if kernel.kind == "collective")

    @cached_property
    def offload_seconds(self) -> float:
        """The part of `seconds` that waits for copies to and from the host's memory."""
        return sum(kernel.seconds * times for kernel, times in self.kernels() if kernel.kind == "transfer")

    @cached_property
    def host_bytes(self) -> int:
        """The most that one device keeps in its host's memory."""
        return host_peak_bytes(self.program, self.schedule)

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
        ops = (*self.ops(), *self._kernel_matmuls())
        return ((op, times) for op, times in ops if kind_of(op) not in ("marker", "control"))

    @cached_property
    def unpriced(self) -> tuple[str, ...]:
        """The primitives, and the options of loops, that the figures leave out."""
        names = {op.primitive for op, _ in self._unpriced_ops()}
        names.update(f"scan's unroll={op.params['unroll'] or True}" for op, _ in self.ops() if "unroll" in op.params)
        return tuple(sorted(names.union(*(kernel.unpriced for _, kernel, _ in self.pallas_calls))))

    @cached_property
    def unpriced_seconds(self) -> float:
        """A generous allowance for those, to tell whether they could matter. It is no part of `seconds`."""
        partly = ((call, times) for call, kernel, times in self.pallas_calls if kernel.unpriced)
        return sum(most_seconds(op, self.chip) * times for op, times in (*self._unpriced_ops(), *partly))

    def _unpriced_ops(self) -> Iterator[tuple[Op, int]]:
        inner = ((op, calls * times) for _, kernel, calls in self.pallas_calls for op, times in kernel.work)
        yield from ((op, times) for op, times in self.ops() if kind_of(op) == "unpriced")
        yield from ((op, times) for op, times in inner if kind_of(op) in ("unpriced", "solver"))

    @cached_property
    def assumed(self) -> tuple[str, ...]:
        """What the figures take for granted about Pallas kernels, FFTs and linear algebra."""
        kernels = (kernel for _, kernel, _ in self.pallas_calls)
        found = [f"the kernel {kernel.name} {what}" for kernel in kernels for what in kernel.assumed]
        if solvers := sorted({op.primitive for op, _ in self.ops() if kind_of(op) == "solver"}):
            found.append(f"the time of {', '.join(solvers)} is from operation counts, and was not checked on a TPU")
        return tuple(dict.fromkeys(found))

    @cached_property
    def open_loops(self) -> list[Op]:
        """Loops whose trip count depends on the data. The figures count one trip."""
        return [op for op, _ in self.ops() if op.trips is None]
