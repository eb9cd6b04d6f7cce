"""Prices a program again with a remedy applied, to tell what that would save."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.kernels import Kernel
from tpulint.ir.frames import line_of
from tpulint.ir.program import Block, Op, Program, Tensor

_BITS = {"i8": 8, "bf16": 16, "f32": 32, "c64": 64}


@dataclass
class Repricing:
    """A call before and after a remedy."""

    before: Timeline
    after: Timeline
    unseen_bytes: int = 0
    """Traffic that the compiler has and the estimate lacks, and that the remedy removes."""

    @property
    def seconds(self) -> float:
        return max(0.0, self.before.seconds - self.after.seconds) + self._unseen_seconds

    @property
    def time_share(self) -> float:
        return self.seconds / (self.before.seconds + self._unseen_seconds or 1)

    @property
    def traffic_bytes(self) -> int:
        return max(0, self.before.traffic_bytes - self.after.traffic_bytes) + self.unseen_bytes

    @property
    def traffic_share(self) -> float:
        return self.traffic_bytes / (self.before.traffic_bytes + self.unseen_bytes or 1)

    @property
    def peak_bytes(self) -> int:
        return max(0, self.before.memory.peak_bytes - self.after.memory.peak_bytes)

    @property
    def _unseen_seconds(self) -> float:
        return self.unseen_bytes / self.before.chip.hbm_rate

    def relieved(self) -> dict[Kernel, float]:
        """The kernels that lose about half their time or more, each with its time before."""

        def name(kernel: Kernel) -> tuple[object, ...]:
            return kernel.kind, *(tensor.id for tensor in kernel.root.outputs)

        now = {name(kernel): kernel.seconds for kernel, _ in self.after.kernels()}
        return self.before.time_in(k for k, _ in self.before.kernels() if now.get(name(k), 0) < 0.55 * k.seconds)


def reprice(
    timeline: Timeline, dtypes: Mapping[int, str] = {}, change: Callable[[Op], Op] = lambda op: op
) -> Repricing:
    return Repricing(timeline, Timeline(rewrite(timeline.program, dtypes, change), timeline.chip))


def rewrite(program: Program, dtypes: Mapping[int, str] = {}, change: Callable[[Op], Op] = lambda op: op) -> Program:
    """With the tensors of these ids in new dtypes, and each op changed."""

    def retyped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(t._replace(dtype=dtypes[t.id], bits=_BITS[dtypes[t.id]]) if t.id in dtypes else t for t in tensors)

    def rewritten(block: Block) -> Block:
        ops = (
            op._replace(inputs=retyped(op.inputs), outputs=retyped(op.outputs), bodies=tuple(map(rewritten, op.bodies)))
            for op in map(change, block.ops)
        )
        return block._replace(inputs=retyped(block.inputs), ops=tuple(ops), outputs=retyped(block.outputs))

    return program._replace(body=rewritten(program.body))


def costliest_lines(costs: Iterable[tuple[Op, float]]) -> list[Op]:
    """The costliest op of each source line, with the costliest line first."""
    lines: dict[object, list[tuple[Op, float]]] = defaultdict(list)
    for op, cost in costs:
        lines[line_of(op)].append((op, cost))
    ranked = sorted(lines.values(), key=lambda line: -sum(cost for _, cost in line))
    return [max(line, key=lambda entry: entry[1])[0] for line in ranked]
