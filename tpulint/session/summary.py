"""A target's figures, as the report gives them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tpulint.base.paths import display_path
from tpulint.base.units import memory
from tpulint.cost.bottleneck import bottleneck, input_seconds
from tpulint.cost.collectives import Collectives, collectives_of
from tpulint.cost.memory.optimizer import optimizer_bytes
from tpulint.cost.mfu import mfu
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.network import ici_stand_in
from tpulint.cost.timing.uncertainty import likely_range
from tpulint.diagnostics.findings import NO_OPTIMIZER, TargetSummary
from tpulint.hardware.chips import Chip
from tpulint.hardware.prices import price_of
from tpulint.ir.traversal import digest_of
from tpulint.protocol.messages import Trace
from tpulint.rules.base import Subject
from tpulint.rules.memory.fit import fit_of
from tpulint.session.compiler_summary import with_compiler
from tpulint.source.files import Sources


def summary_of(trace: Trace, chip: Chip, subject: Subject | None, prices: Mapping[str, float]) -> TargetSummary:
    summary = TargetSummary(
        name=trace.name,
        path=display_path(trace.path),
        status="traced" if subject else "failed",
        reason=trace.failure.reason if trace.failure else None,
        origin=trace.origin,
        chip=chip.name,
        chip_file=display_path(chip.file) if chip.file else None,
        slice=chip.slice,
        call=trace.call,
        guessed=trace.guessed,
        found=trace.found,
        assumed=trace.assumed,
    )
    if not subject:
        return summary
    timeline = subject.timeline
    loops = (subject.sources.span(loop.frames[0] if loop.frames else trace.anchor) for loop in timeline.open_loops)
    unknown = dict.fromkeys(f"the while loop at {span} has an unknown trip count, and counts once" for span in loops)
    moments = optimizer_bytes(timeline.program, chip)
    left_out = [f"{NO_OPTIMIZER}, whose state would add {memory(moments)} for Adam"] * bool(moments)
    workload, price = timeline.program.workload, price_of(chip, prices)
    fit = fit_of(subject).verdict
    verdict = bottleneck(timeline, fits=fit != "does not fit")
    pace = input_seconds(timeline) if verdict.limit == "input" else timeline.seconds
    summary = replace(
        summary,
        assumed=(*left_out, *_about_the_mesh(timeline), *trace.assumed, *timeline.assumed, *unknown),
        unpriced=timeline.unpriced,
        digest=digest_of(timeline.program),
        op_counts=timeline.op_counts,
        op_bytes=timeline.op_bytes,
        matmul_flops=timeline.matmul_flops,
        padded_matmul_flops=timeline.padded_matmul_flops,
        argument_bytes=timeline.argument_bytes,
        peak_bytes=timeline.memory.peak_bytes,
        fit=fit,
        traffic_bytes=timeline.traffic_bytes,
        seconds=timeline.seconds,
        bound=verdict.bound,
        mxu_use=timeline.mxu_use,
        intensity=timeline.intensity,
        mesh=dict(timeline.program.sharding.mesh) if timeline.program.sharding else None,
        network_seconds=timeline.network_seconds,
        ridge=chip.ridge,
        host_seconds=timeline.host_seconds,
        advice=verdict.advice,
        limit=verdict.limit,
        seconds_range=likely_range(timeline),
        hbm_bytes=int(chip.usable_hbm_bytes),
        parameters=workload.parameters,
        examples=workload.examples,
        tokens=workload.tokens,
        examples_per_second=workload.examples / pace if workload.examples and pace else None,
        tokens_per_second=workload.tokens / pace if workload.tokens and pace else None,
        mfu=mfu(timeline),
        dollars_per_hour=price.dollars_per_hour if price else None,
        price_source=price.source if price else None,
        host_bytes=timeline.host_bytes,
        memory=timeline.memory_by_role(),
        collectives=[_row(each, subject.sources) for each in collectives_of(timeline)],
    )
    return with_compiler(summary, subject.compiled, subject.sources) if subject.compiled else summary


def _row(collectives: Collectives, sources: Sources) -> dict[str, Any]:
    kind, axes, frame, *_ = collectives
    span = sources.span(frame) if frame else None
    place = {key: getattr(span, key, None) for key in ("path", "line", "cell")}
    figures = {key: getattr(collectives, key) for key in ("runs", "bytes", "seconds", "exposed_seconds")}
    return {"kind": kind, "axes": dict(axes)} | place | figures


def _about_the_mesh(timeline: Timeline) -> Iterator[str]:
    sharding, chip = timeline.program.sharding, timeline.chip
    if not sharding:
        yield from ["it states no sharding and has no batch, so it runs on one device"] * (chip.devices > 1)
        return
    if sharding.is_assumed and sharding.batch:
        batch = sharding.batch
        yield f"data-parallel, since it states no sharding: the batch of {batch.whole} is split {batch.ways} ways"
    if sharding.devices < chip.devices:
        yield f"its mesh uses {sharding.devices} of the slice's {chip.devices} devices"
    if sharding.unsplit:
        yield f"{', '.join(sharding.unsplit)} can take shards as they are"
    if timeline.network_seconds and (like := ici_stand_in(chip)):
        yield f"{chip.name}'s interconnect is as fast as {like}'s"
