"""Shares a step's time out among its source lines and modules, and its peak memory among its arrays."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from tpulint.cost.bottleneck import OVERHEAD, largest, limits_of
from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.module_paths import ModulePath, ModulePaths
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.hardware.chips import Chip
from tpulint.ir.frames import telling_frames
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import has_trait, is_backward, kind_of
from tpulint.ir.program import Frame, Op

Key = TypeVar("Key", bound=Hashable)
_INDEX = re.compile(r"(?<=[._\[])\d+(?=[./\]]|$)")


class Line(NamedTuple):
    path: str
    number: int


@dataclass(frozen=True)
class Cost:
    """Of some kernels, over all their runs in one call."""

    seconds: float = 0.0
    backward_seconds: float = 0.0
    useful_seconds: float = 0.0
    flops: int = 0
    padded_flops: int = 0
    traffic_bytes: int = 0
    kernels: int = 0
    bound_seconds: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "Cost") -> "Cost":
        ours, theirs = self.bound_seconds, other.bound_seconds
        return Cost(
            self.seconds + other.seconds,
            self.backward_seconds + other.backward_seconds,
            self.useful_seconds + other.useful_seconds,
            self.flops + other.flops,
            self.padded_flops + other.padded_flops,
            self.traffic_bytes + other.traffic_bytes,
            self.kernels + other.kernels,
            {bound: ours.get(bound, 0) + theirs.get(bound, 0) for bound in (*ours, *theirs)},
        )

    @property
    def bound(self) -> str | None:
        """The unit that limits the greatest part of the time."""
        return largest(self.bound_seconds, but=OVERHEAD)

    @property
    def limit(self) -> str | None:
        """As `bound`, unless starting the kernels takes longer."""
        return largest(self.bound_seconds)

    @property
    def mxu_use(self) -> float:
        return self.useful_seconds / (self.seconds or 1)

    @property
    def padding(self) -> float | None:
        """The share of the MXU's work that is on zeros."""
        return max(0.0, 1 - self.flops / self.padded_flops) if self.padded_flops else None

    @property
    def intensity(self) -> float:
        return self.flops / (self.traffic_bytes or 1)

    @property
    def flops_rate(self) -> float:
        return self.flops / (self.seconds or 1)


class KernelName(NamedTuple):
    line: Line | None
    operation: str


class HeldArrays(NamedTuple):
    """Arrays at the peak that differ only in their layer."""

    array: str
    role: str
    name: str
    line: Line | None
    copies: int
    bytes: int
    data_bytes: int


class _Charge(NamedTuple):
    kernel: Kernel
    op: Op
    """The one whose line and module pay for the kernel."""
    cost: Cost


def _charge(kernel: Kernel, times: int) -> _Charge:
    op = next((op for op in (kernel.root, *reversed(kernel.ops)) if op.frames), kernel.root)
    seconds = kernel.seconds * times
    cost = Cost(
        seconds,
        seconds * is_backward(kernel.root),
        kernel.useful_seconds * times,
        kernel.flops * times,
        kernel.padded_flops * times,
        kernel.traffic_bytes * times,
        times,
        {limit: each * times for limit, each in limits_of(kernel).items()},
    )
    return _Charge(kernel, op, cost)


def _among_matmuls(charge: _Charge, chip: Chip) -> list[_Charge]:
    """Shares out a kernel that fuses several matmuls by their MXU work, or all but one would seem to be free."""
    ops, cost = _matmuls(charge.kernel), charge.cost
    if len(ops) < 2 or not cost.flops:
        return [charge]
    useful, padded = [matmul_of(op).flops for op in ops], [padded_flops(matmul_of(op), chip) for op in ops]
    counts = _parts(cost.flops, useful), _parts(cost.padded_flops, padded), _parts(cost.traffic_bytes, padded)
    charges = []
    for op, flops, work, traffic in zip(ops, *counts):
        share = work / cost.padded_flops
        part = Cost(
            cost.seconds * share,
            cost.seconds * share * is_backward(op),
            cost.useful_seconds * flops / cost.flops,
            flops,
            work,
            traffic,
            cost.kernels * (op is ops[0]),
            {bound: seconds * share for bound, seconds in cost.bound_seconds.items()},
        )
        charges.append(_Charge(charge.kernel, op, part))
    return charges


def _parts(whole: int, weights: list[int]) -> list[int]:
    """They add up to `whole` exactly."""
    marks = [whole * mark // sum(weights) for mark in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(marks)]


def _matmuls(kernel: Kernel) -> list[Op]:
    return [op for op in kernel.ops if kind_of(op) == "matmul"] if kernel.has_matmul else []


def _operation(kernel: Kernel) -> str:
    op = kernel.root
    if kernel.has_matmul:
        others = len(_matmuls(kernel)) - 1
        name = "conv" if has_trait(op, "convolution") else "matmul"
        return f"{name} {op.inputs[0]} @ {op.inputs[1]}" + (f" fused with {others} more" if others > 0 else "")
    largest = max(op.inputs + op.outputs, key=lambda tensor: tensor.size, default="")
    return f"{'copy for ' * (kernel.kind == 'copy')}{op.primitive} {largest}"


def _summed(costs: Iterable[tuple[Key, Cost]]) -> dict[Key, Cost]:
    sums: dict[Key, Cost] = defaultdict(Cost)
    for key, cost in costs:
        sums[key] += cost
    return dict(sorted(sums.items(), key=lambda item: -item[1].seconds))


class Breakdown:
    """Cheap ops are charged to the op that they fuse into, so every view adds up to `total`. Costliest first."""

    def __init__(self, timeline: Timeline) -> None:
        self._estimate = timeline
        self._whole = [_charge(kernel, times) for kernel, times in timeline.kernels()]
        self._charges = [part for charge in self._whole for part in _among_matmuls(charge, timeline.chip)]
        self._telling = telling_frames(use.op for use in timeline.matmuls)
        self._paths = ModulePaths(timeline)
        self.total = sum((charge.cost for charge in self._charges), Cost())

    def line_of(self, op: Op | None) -> Line | None:
        return _line(self._telling.get(op.frames, op.frames[0])) if op and op.frames else None

    def _by(self, key: Callable[[_Charge], Key]) -> dict[Key, Cost]:
        return _summed((key(charge), charge.cost) for charge in self._charges)

    @cached_property
    def lines(self) -> dict[Line | None, Cost]:
        return self._by(lambda charge: self.line_of(charge.op))

    @cached_property
    def modules(self) -> dict[ModulePath, Cost]:
        """A module's cost leaves out that of the modules inside it."""
        return self._by(lambda charge: self._paths.of(charge.op))

    @cached_property
    def folded_modules(self) -> dict[ModulePath, Cost]:
        return _summed((self._paths.folded(path), cost) for path, cost in self.modules.items())

    @cached_property
    def kernels(self) -> dict[KernelName, Cost]:
        return _summed((KernelName(self.line_of(op), _operation(kernel)), cost) for kernel, op, cost in self._whole)

    @cached_property
    def seconds_under(self) -> dict[Line, float]:
        """Each line's time with that of everything it calls."""
        seconds: dict[Line, float] = defaultdict(float)
        for charge in self._charges:
            for line in dict.fromkeys(map(_line, charge.op.frames)):
                seconds[line] += charge.cost.seconds
        return dict(seconds)

    @cached_property
    def at_peak(self) -> list[HeldArrays]:
        groups = defaultdict(list)
        for held in self._estimate.memory.at_peak:
            groups[str(held.tensor), held.role, _INDEX.sub("*", held.name), self.line_of(held.op)].append(held)
        rows = (
            HeldArrays(
                array,
                role,
                _common_name([held.name for held in group]),
                line,
                len(group),
                sum(held.bytes for held in group),
                sum(held.tensor.data_bytes for held in group),
            )
            for (array, role, _, line), group in groups.items()
        )
        return sorted(rows, key=lambda row: -row.bytes)


def _line(frame: Frame) -> Line:
    return Line(frame.path, frame.line)


def _common_name(names: list[str]) -> str:
    """With a star for each index in which they differ."""
    indices = iter([set(column) for column in zip(*map(_INDEX.findall, names))])
    return _INDEX.sub(lambda index: index[0] if len(next(indices, ())) == 1 else "*", names[0])
