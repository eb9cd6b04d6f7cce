"""Shares a call's time and peak memory out among its call chains, for `diff`."""

import functools
import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tpulint.base.dependencies import MISSING
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.itemised import Item, Itemised, Line
from tpulint.ir.frames import telling_frames
from tpulint.ir.matmul import matmul_of
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Frame, Op, Program, Tensor
from tpulint.ir.traversal import every_op, readers_in
from tpulint.session.analysis import AnalysedCall
from tpulint.session.target import Target
from tpulint.session.workers import TraceResult


def with_items(call: AnalysedCall, target: Target, traced: TraceResult) -> TargetSummary:
    summary, script, anchor = call.summary, target.script, call.trace.anchor
    variables = (f"{name}={value}" for name, value in (script.environment if script else ()))
    words = (*variables, *script.command, script.data) if script else (summary.call or "",)
    opened = (
        n for (kind, n), state in (traced.read or {}).items() if kind in ("content", "status") and state != MISSING
    )
    files = frozenset(map(os.path.realpath, opened)) if traced.read else None
    chip = summary.chip_file or summary.slice or summary.chip
    itemised = Itemised((os.path.realpath(anchor.path), anchor.line), " ".join((*words, chip)), files)
    if call.subject:
        timeline = call.subject.timeline
        itemised = itemised._replace(structure=_structure(timeline.program))
        itemised = itemised._replace(inputs=tuple(_whole_shapes(timeline.program)), items=_items(timeline, anchor))
    return replace(summary, itemised=itemised)


def _structure(program: Program) -> str:
    ops = (
        (op.primitive, [tensor.dtype for tensor in op.inputs + op.outputs], op.params.get("precision"), op.trips)
        for op in every_op(program.body)
    )
    return hashlib.sha256(repr([*ops, sorted(program.donated)]).encode()).hexdigest()


def _whole_shapes(program: Program) -> Iterator[tuple[int, ...]]:
    for tensor in program.body.inputs:
        spec = program.sharding.inputs.get(tensor.id, ()) if program.sharding else ()
        ways = [math.prod(axis.size for axis in axes or ()) for axes in spec] + [1] * len(tensor.shape)
        yield tuple(size * each for size, each in zip(tensor.shape, ways))


def _items(timeline: Timeline, anchor: Frame) -> tuple[Item, ...]:
    telling, absolute = telling_frames(use.op for use in timeline.matmuls), functools.cache(os.path.realpath)

    def lines(frames: Iterable[Frame]) -> tuple[Line, ...]:
        return tuple(dict.fromkeys((absolute(frame.path), frame.line) for frame in frames))

    def item(op: Op | None, operation: str, arrays: Iterable[Tensor], fused: Iterable[Op] = ()) -> Item:
        frames = (op and op.frames) or (anchor,)
        (line,), others = lines([telling.get(frames, frames[0])]), lines(o.frames[0] for o in fused if o.frames)
        return Item(line, lines(frames), op.module if op else "", operation, tuple(map(str, arrays)), others)

    seconds: dict[Item, float] = {}
    for kernel, times in timeline.kernels():
        # A kernel may fuse several matmuls, of which all but one would seem to be free.
        matmuls = [op for op in kernel.ops if kind_of(op) == "matmul" and op.frames] if kernel.has_matmul else []
        ops = matmuls or [next((op for op in (kernel.root, *reversed(kernel.ops)) if op.frames), kernel.root)]
        weights = [matmul_of(op).flops or 1 for op in matmuls] or [1]
        for op, weight in zip(ops, weights):
            operation = f"{kernel.kind} {op.primitive}{' backward' * is_backward(op)}"
            key = item(op, operation, (*op.inputs, *op.outputs), kernel.ops)
            seconds[key] = seconds.get(key, 0) + kernel.seconds * times * weight / sum(weights)
    sizes, readers = Counter[Item](), readers_in(timeline.program.body)
    for held in timeline.memory.at_peak:
        # An argument counts for the first line that reads it.
        maker = held.op or next((op for op in readers.get(held.tensor.id, ()) if op.frames), None)
        sizes[item(maker, held.role, [held.tensor])] += held.bytes
    return (
        *(key._replace(seconds=each) for key, each in seconds.items()),
        *(key._replace(peak_bytes=each) for key, each in sizes.items()),
    )
