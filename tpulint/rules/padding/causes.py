"""Traces the MXU's padding back to the sizes that cause it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from tpulint.base.arithmetic import round_up
from tpulint.cost.layout.mxu import Padded, padded_flops, padded_shape
from tpulint.cost.timeline import MatmulUse, Timeline
from tpulint.cost.timing.mxu import mxu_seconds
from tpulint.ir.frames import telling_frames
from tpulint.ir.matmul import ROLES, Role
from tpulint.ir.pallas import MATMUL as KERNEL_MATMUL
from tpulint.ir.program import Frame, Op, Split
from tpulint.rules.padding.attention import Heads, attention_heads

Blame = Literal["model", "shard", "batch"]
_HIDDEN_UNDER = 0.1


class Misfit(NamedTuple):
    """One matmul, and its dimensions that have one size which is no multiple of the MXU's width."""

    use: MatmulUse
    roles: tuple[Role, ...]
    """The one that pads most comes first."""
    padded: Padded
    flops: int
    wasted_flops: float
    site: Frame | None
    multiple: float = 1
    """Of its cause's size."""


class Source(Protocol):
    """Whatever sets a size. Equal ones are one cause."""

    @property
    def size(self) -> int: ...


SourceOf = Callable[[Op, Role], Source | None]
_CauseKey = tuple[int, Split | None, Heads | None, Source | None]


class Resize(NamedTuple):
    size: int
    change: float
    """In the whole program's MXU work: -0.25 is a quarter less."""


@dataclass(frozen=True)
class Cause:
    """One size, with every matmul that has it, costliest line first."""

    size: int
    heads: Heads | None
    lines: tuple[tuple[Misfit, ...], ...]
    timeline: Timeline
    split: Split | None = None
    """If it is the mesh that makes the size a bad one."""

    @property
    def blame(self) -> Blame:
        return "model" if not self.split else "batch" if _is_batch(self.split, self.timeline) else "shard"

    @property
    def misfits(self) -> list[Misfit]:
        return [misfit for line in self.lines for misfit in line]

    @property
    def worst(self) -> Misfit:
        return self.lines[0][0]

    @property
    def role(self) -> Role:
        return self.worst.roles[0]

    @property
    def padded_size(self) -> int:
        return math.ceil(self.worst.padded.size(self.role))

    @property
    def wasted_flops(self) -> int:
        return round(sum(misfit.wasted_flops for misfit in self.misfits))

    @property
    def op_share(self) -> float:
        """Of the work of the costliest line's matmuls."""
        return sum(m.wasted_flops for m in self.lines[0]) / sum(m.flops for m in self.lines[0])

    @property
    def model_share(self) -> float:
        return self.wasted_flops / self.timeline.padded_matmul_flops

    @cached_property
    def seconds(self) -> float:
        """Of the step's time: a kernel gains only until its memory or vector work sets the pace."""
        wasted = {id(misfit.use.op): misfit.wasted_flops / misfit.flops for misfit in self.misfits}
        saved = 0.0
        for kernel, times in self.timeline.kernels():
            if kernel.mxu_seconds and (ours := [op for op in kernel.ops if id(op) in wasted]):
                freed = sum(mxu_seconds(op, self.timeline.chip) * wasted[id(op)] for op in ours)
                slack = kernel.mxu_seconds - max(kernel.memory_seconds, kernel.vector_seconds)
                saved += times * max(0.0, min(freed, slack))
        return saved

    @property
    def mxu_seconds(self) -> float:
        """That the MXU spends on the padding, whether or not the step waits for it."""
        chip = self.timeline.chip
        return sum(mxu_seconds(m.use.op, chip) * m.use.times * m.wasted_flops / m.flops for m in self.misfits)

    @property
    def step_share(self) -> float:
        return self.seconds / (self.timeline.seconds or 1)

    @property
    def is_hidden(self) -> bool:
        """The MXU would only wait longer without it."""
        return self.seconds < _HIDDEN_UNDER * self.wasted_flops / self.timeline.chip.bf16_flops

    def resize(self, size: int) -> Resize:
        """Prices every matmul that shares the size, since it is K to one and N to the next."""
        chip = self.timeline.chip
        after = sum(
            padded_flops(m.use.shape.resized(m.roles, round(size * m.multiple)), chip) * m.use.times
            for m in self.misfits
        )
        return Resize(size, (after - sum(m.flops for m in self.misfits)) / self.timeline.padded_matmul_flops)

    def nearest(self) -> tuple[Resize | None, Resize]:
        """The good sizes below and above. There is none below a size that is under the MXU's width."""
        width = self.timeline.chip.mxu_width
        below = self.size // width * width
        return self.resize(below) if below else None, self.resize(round_up(self.size, width))

    def filling_batch(self) -> int | None:
        """The batch at which M would take the MXU's width, leaving N to pad only to 8."""
        shape, chip = self.worst.use.shape, self.timeline.chip
        batch = round_up(shape.m, chip.mxu_width)
        return batch if self.role == "n" and padded_shape(shape._replace(m=batch), chip).n < self.padded_size else None


def runs_of(line: tuple[Misfit, ...]) -> int:
    return sum(misfit.use.times for misfit in line)


def padding_causes(
    timeline: Timeline, *, convolutions: bool, skip: Callable[[Op], bool], source_of: SourceOf = lambda op, role: None
) -> list[Cause]:
    sites = telling_frames(use.op for use in timeline.matmuls)
    heads = {} if convolutions else attention_heads(timeline)
    groups: dict[_CauseKey, dict[tuple[Frame | None, float], list[Misfit]]] = defaultdict(lambda: defaultdict(list))
    # The sizes inside a Pallas kernel are those of its blocks, to which advice on a layer's width does not apply.
    for use in (use for use in timeline.matmuls if use.op.primitive != KERNEL_MATMUL):
        if use.shape.convolution == convolutions and use.shape.on_mxu and not skip(use.op):
            for size, source, misfit in _misfits(use, timeline, sites.get(use.op.frames), source_of):
                split, its_heads = _at_fault(misfit, size, timeline), heads.get((use.op.frames, size))
                if source and not split:
                    size, misfit = source.size, misfit._replace(multiple=size // source.size)
                groups[size, split, its_heads, source][misfit.site, misfit.multiple].append(misfit)
    causes = []
    for (size, split, its_heads, _), by_site in groups.items():
        lines = [tuple(sorted(line, key=lambda misfit: -misfit.wasted_flops)) for line in by_site.values()]
        lines.sort(key=lambda line: (line[0].multiple > 1, -sum(misfit.wasted_flops for misfit in line)))
        if (multiple := lines[0][0].multiple) > 1:
            # The size itself is in no such matmul, so the first of its multiples stands for it.
            size, lines = (
                round(size * multiple),
                [tuple(m._replace(multiple=m.multiple / multiple) for m in line) for line in lines],
            )
        causes.append(Cause(size, its_heads, tuple(lines), timeline, split))
    return causes


def _is_batch(split: Split, timeline: Timeline) -> bool:
    batch = timeline.program.sharding and timeline.program.sharding.batch
    return bool(batch and split.axes == batch.axes and split.whole % batch.whole == 0)


def _at_fault(misfit: Misfit, size: int, timeline: Timeline) -> Split | None:
    split: Split | None = dict(misfit.use.op.params.get("splits", ())).get(misfit.roles[0])
    width = timeline.chip.mxu_width
    if split and _is_batch(split, timeline):
        return split if size < width else None
    return split if split and split.whole % width == 0 else None


def _misfits(
    use: MatmulUse, timeline: Timeline, site: Frame | None, source_of: SourceOf
) -> Iterator[tuple[int, Source | None, Misfit]]:
    shape, chip = use.shape, timeline.chip
    padded, flops = padded_shape(shape, chip), padded_flops(shape, chip) * use.times
    # Paddings multiply, so each dimension takes the part of the waste that its logarithm gives it.
    growth = {role: math.log(padded.size(role) / shape.size(role)) for role in ROLES}
    waste = (flops - shape.flops * use.times) / (sum(growth.values()) or 1)
    by_size: dict[tuple[int, Source | None], list[Role]] = defaultdict(list)
    for role in sorted(ROLES, key=lambda role: (-growth[role], "knm".index(role))):
        if shape.size(role) % chip.mxu_width:
            by_size[shape.size(role), source_of(use.op, role)].append(role)
    for (size, source), roles in by_size.items():
        yield size, source, Misfit(use, tuple(roles), padded, flops, waste * sum(growth[role] for role in roles), site)
