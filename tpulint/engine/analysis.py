"""Prices a traced target and runs the rules on it."""

from collections.abc import Iterator
from dataclasses import replace

from tpulint.compiler.compilation import read_outcome
from tpulint.cost.estimate import Estimate
from tpulint.cost.network import ici_stand_in
from tpulint.cost.verdict import verdict
from tpulint.engine.compiler_summary import with_compiler
from tpulint.engine.settings import Settings
from tpulint.findings import Finding, TargetSummary
from tpulint.messages import Trace
from tpulint.rules import all_rules
from tpulint.rules.base import Subject
from tpulint.rules.from_compiler import overruled
from tpulint.source.files import Sources, display_path


def analyse(trace: Trace, settings: Settings, sources: Sources, *, alone: bool) -> tuple[TargetSummary, list[Finding]]:
    subject = subject_of(trace, settings, sources, alone=alone)
    return summary_of(subject), findings_of(subject, settings)


def findings_of(subject: Subject, settings: Settings) -> list[Finding]:
    findings = [finding for rule in all_rules() if settings.enables(rule.code) for finding in rule.check(subject)]
    if subject.compiled:
        findings = [each for each in overruled(findings, subject, subject.compiled) if settings.enables(each.code)]
    return settings.judged(finding for finding in findings if not is_silenced(finding, subject.sources))


def subject_of(trace: Trace, settings: Settings, sources: Sources, *, alone: bool = False) -> Subject:
    estimate, rival = (Estimate(program, settings.tpu) if program else None for program in (trace.program, trace.rival))
    compiled = read_outcome(trace.compiled, estimate) if trace.compiled and estimate else None
    return Subject(
        trace, settings.tpu, settings.thresholds, sources, estimate, rival, alone, compiled=compiled, root=settings.root
    )


def is_silenced(finding: Finding, sources: Sources) -> bool:
    return sources.silences(finding.code, finding.path, finding.line, finding.span.cell)


def summary_of(subject: Subject) -> TargetSummary:
    trace, estimate = subject.trace, subject.estimate
    summary = TargetSummary(
        name=trace.name,
        path=display_path(trace.path),
        status="traced" if estimate else "failed",
        reason=trace.failure.reason if trace.failure else None,
        origin=trace.origin,
        chip=subject.chip.name,
        chip_file=display_path(subject.chip.file) if subject.chip.file else None,
        slice=subject.chip.slice,
        call=trace.call,
        guessed=trace.guessed,
        found=trace.found,
        assumed=trace.assumed,
    )
    if not estimate:
        return summary
    loops = (subject.sources.span(loop.frames[0] if loop.frames else trace.anchor) for loop in estimate.open_loops)
    unknown = dict.fromkeys(f"the while loop at {span} has an unknown trip count, and counts once" for span in loops)
    summary = replace(
        summary,
        assumed=(*_about_the_mesh(estimate), *trace.assumed, *estimate.assumed, *unknown),
        unpriced=estimate.unpriced,
        op_counts=estimate.op_counts,
        op_bytes=estimate.op_bytes,
        matmul_flops=estimate.matmul_flops,
        padded_matmul_flops=estimate.padded_matmul_flops,
        argument_bytes=estimate.argument_bytes,
        peak_bytes=estimate.memory.peak_bytes,
        traffic_bytes=estimate.traffic_bytes,
        seconds=estimate.seconds,
        bound=estimate.bound,
        mxu_use=estimate.mxu_use,
        intensity=estimate.intensity,
        mesh=dict(estimate.program.sharding.mesh) if estimate.program.sharding else None,
        network_seconds=estimate.network_seconds,
        ridge=subject.chip.ridge,
        host_seconds=estimate.host_seconds,
        advice=verdict(estimate).advice,
    )
    return with_compiler(summary, subject.compiled, subject.sources) if subject.compiled else summary


def _about_the_mesh(estimate: Estimate) -> Iterator[str]:
    sharding, chip = estimate.program.sharding, estimate.chip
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
    if estimate.network_seconds and (like := ici_stand_in(chip)):
        yield f"{chip.name}'s interconnect is as fast as {like}'s"
