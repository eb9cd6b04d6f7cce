"""A Pallas kernel as plain data. The worker puts one in the parameters of each kernel call that it can read."""

import math
from typing import Literal, NamedTuple

from tpulint.ir.program import Frame, Op, Tensor

Space = Literal["vmem", "smem", "hbm", "other"]
PARAMETER = "kernel"
REFUSAL = "kernel_refusal"
MATMUL = "pallas_dot"
"""A matmul inside a kernel has a name of its own, since nothing that XLA does to a `dot_general` applies to it."""


class Window(NamedTuple):
    """One `BlockSpec`: the part of an operand that the kernel sees at each step of its grid."""

    name: str
    """Such as `input 0`."""
    operand: int
    """Its place among the op's inputs, followed by its outputs."""
    whole: tuple[int, ...]
    """The operand's shape as it was traced. On a slice, the op may hold a shard of it."""
    block: tuple[int | None, ...]
    """None for an axis that is squeezed out."""
    space: Space
    is_whole: bool
    """It is the whole array, and its index map is plainly zero."""
    moves: int
    """How often one call copies a block in or out."""
    stays: bool
    """Its index map reads no axis of the grid that has more than one step."""
    buffers: int | None = None
    """As `pipeline_mode` asks."""
    written_at: Frame | None = None
    """The line of its index map."""
    grid_axes: tuple[int | None, ...] = ()
    """For each axis of the operand, the axis of the grid that its index map returns unchanged, if any."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if size is None else size for size in self.block)

    def array(self, call: Op) -> Tensor:
        return (call.inputs + call.outputs)[self.operand]


class Scratch(NamedTuple):
    name: str
    tensor: Tensor
    space: Space


class KernelRefusal(NamedTuple):
    """What JAX's TPU lowering said of a kernel."""

    words: str
    frames: tuple[Frame, ...]
    primitive: str
    """The op inside the kernel that it stopped at, if it got that far."""


class PallasKernel(NamedTuple):
    name: str
    grid: tuple[int, ...]
    vmapped_axes: int
    windows: tuple[Window, ...]
    scratch: tuple[Scratch, ...]
    """With the prefetched scalars, and what `run_scoped` holds at its fullest."""
    aliases: tuple[tuple[int, int], ...]
    """Each input that is updated in place, with its output."""
    vmem_limit: int | None
    """As `vmem_limit_bytes` asks."""
    flag_limit: int | None
    """The default that `LIBTPU_INIT_ARGS` sets for every kernel."""
    work: tuple[tuple[Op, int], ...]
    """Its ops on arrays, in order, each with how often one call runs it."""
    copied_bytes: int
    """What its own DMAs move to and from HBM."""
    assumed: tuple[str, ...]
    """Each completes "the kernel ..."."""
    unpriced: tuple[str, ...]
    share: float = 1
    """Of the grid, that one device runs."""

    @property
    def steps(self) -> int:
        return math.ceil(math.prod(self.grid) * self.share)

    @property
    def matmuls(self) -> list[tuple[Op, int]]:
        return [(op, times) for op, times in self.work if op.primitive == MATMUL]


def kernel_of(op: Op) -> PallasKernel | None:
    """As one device runs it: given shards of its operands, it runs that share of its grid."""
    kernel: PallasKernel | None = op.params.get(PARAMETER)
    if not kernel:
        return None
    share = min((w.array(op).size / math.prod(w.whole) for w in kernel.windows if all(w.whole)), default=1)
    if share == 1:
        return kernel
    return kernel._replace(
        windows=tuple(window._replace(moves=math.ceil(window.moves * share)) for window in kernel.windows),
        work=tuple((inner, math.ceil(times * share)) for inner, times in kernel.work),
        share=share,
        copied_bytes=math.ceil(kernel.copied_bytes * share),
        assumed=(*kernel.assumed, "is split with its operands, which on a TPU takes a shard_map around it"),
    )
