import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame, Op
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.frameworks import SCAN_OVER_LAYERS, SCAN_OVER_TIME, framework_at
from tpulint.source.loops import loops_around

_LARGE_PROGRAM = 1000
_ADVICE = "use {}, which compiles the body once; use vmap if the passes are independent"
_FOR_KERAS = "write the loop with keras.ops.scan, in a layer's `call`, which compiles the body once"


class Unrolled(NamedTuple):
    loop: Frame
    passes: int
    ops: list[Op]
    shares_weights: bool
    """Its passes multiply by the same array, so they are steps in time and not layers."""


def unrolled_loops(ops: Sequence[Op], loops_around: Callable[[Frame], Sequence[Frame]]) -> Iterator[Unrolled]:
    by_chain: dict[tuple[Frame, ...], list[Op]] = defaultdict(list)
    for op in ops:
        by_chain[op.frames].append(op)
    by_nest: dict[tuple[Frame, ...], list[Op]] = defaultdict(list)
    for frames, alike in by_chain.items():
        by_nest[tuple(dict.fromkeys(loop for frame in reversed(frames) for loop in loops_around(frame)))] += alike
    repeats = {nest: _repeats(own) for nest, own in by_nest.items() if nest}
    for nest, total in repeats.items():
        outer = next((repeats[nest[:n]] for n in range(len(nest) - 1, 0, -1) if nest[:n] in repeats), 1)
        inside = [op for other, own in by_nest.items() if other[: len(nest)] == nest for op in own]
        operands = Counter(tensor.id for op in inside if kind_of(op) == "matmul" for tensor in op.inputs)
        passes = total // outer
        yield Unrolled(nest[-1], passes, inside, 2 * max(operands.values(), default=0) >= passes)


def _repeats(ops: Sequence[Op]) -> int:
    """The least count that is common. Gradients make multiples of it, and a first or last pass may lose an op."""
    kinds = Counter((op.frames, op.primitive, tuple(tensor.shape for tensor in op.outputs)) for op in ops)
    counts = sorted(count for count in kinds.values() if count > 1)
    for least in counts:
        near = [count for count in counts if least <= count <= least + 1]
        if 5 * len(near) >= len(counts):
            return near[-1]
    return counts[0] if counts else 1


def check(subject: Subject) -> Iterator[Problem]:
    ops, least = list(every_op(subject.program.body)), subject.thresholds.unrolled_passes
    if len(ops) < least:
        return
    around = functools.cache(lambda frame: loops_around(subject.sources.text(frame.path), frame))
    for loop in unrolled_loops(ops, around):
        # Keras has no way to scan over layers.
        if loop.passes < max(least, 2) or (subject.program.is_keras and not loop.shares_weights):
            continue
        is_layers = not loop.shares_weights and loop.passes < 2 * least
        size, inside = len(loop.ops), {op.frames for op in loop.ops}
        framework = framework_at([loop.loop], subject.sources)
        scan = (SCAN_OVER_TIME if loop.shares_weights else SCAN_OVER_LAYERS)[
            framework if framework != "keras" else "jax"
        ]
        yield Problem(
            loop.loop,
            f"a Python loop is unrolled {loop.passes:,} times, into {size:,} ops",
            _FOR_KERAS if subject.program.is_keras else _ADVICE.format(scan),
            Compiles(),
            label=f"{size:,} of the program's {len(ops):,} ops",
            detail="compile time and code size grow with the number of passes",
            cost={"passes": loop.passes, "ops": size},
            kernels=subject.timeline.time_in(k for k, _ in subject.timeline.kernels() if k.root.frames in inside),
            caveat="so few compile quickly" if size < _LARGE_PROGRAM else "that is usual for layers" * is_layers,
        )


RULE = Rule(
    "TPU206", "unrolled-loop", "A Python loop is unrolled into a huge program", check, thresholds=("unrolled-passes",)
)
