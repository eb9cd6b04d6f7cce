"""Lints the project as drafts of it would be."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tpulint.commands.fix.draft import Draft
from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Subject
from tpulint.session.analysis import findings_of, subject_of
from tpulint.session.config import Config
from tpulint.session.workers import TraceRequest, WorkerPool
from tpulint.source.files import Sources

Key = tuple[str, str]
"""A target's file and name."""


class Figures(NamedTuple):
    parameters: int
    padded_flops: int
    seconds: float
    peak_bytes: int
    traffic_bytes: int
    compiler_cycles: int | None = None
    compiler_peak_bytes: int | None = None


class Linted(NamedTuple):
    subject: Subject
    findings: list[Finding]

    @property
    def figures(self) -> Figures:
        timeline, compiled = self.subject.timeline, self.subject.compiled
        assert timeline
        program = timeline.program
        weights = (t for t in program.body.inputs if t.id not in program.arguments or program.arguments[t.id].is_weight)
        ours = timeline.padded_matmul_flops, timeline.seconds, timeline.memory.peak_bytes, timeline.traffic_bytes
        figures = Figures(sum(tensor.size for tensor in weights), *ours)
        if not compiled or not compiled.executable:
            return figures
        cycles = sum(map(int, re.findall(r'"estimated_cycles":"(\d+)"', compiled.executable.text)))
        return figures._replace(compiler_cycles=cycles or None, compiler_peak_bytes=compiled.peak_bytes)


class TrialResult(NamedTuple):
    draft: Draft
    sources: Sources
    targets: dict[Key, Linted]
    files: set[str]

    def broke(self, before: "TrialResult") -> str | None:
        """Why a target that traced no longer does."""
        for key, linted in before.targets.items():
            now = self.targets.get(key)
            if key[0] in self.files and linted.subject.timeline and not (now and now.subject.timeline):
                failure = now and now.subject.trace.failure
                return failure.reason if failure else f"{key[1]} is no longer found"
            if now and _doubts(now) > _doubts(linted):
                return f"{key[1]} then traces only with other arguments"
            old = {finding.code for finding in linted.findings if finding.severity == "error"}
            for finding in now.findings if now else ():
                if finding.severity == "error" and finding.code not in old:
                    return finding.message
        return None


def _doubts(linted: Linted) -> int:
    """They grow when discovery, finding that an edited size fails, falls back on another."""
    return len(linted.subject.trace.guessed) + len(linted.subject.trace.assumed)


@dataclass
class Trials:
    orders: Sequence[TraceRequest]
    pool: WorkerPool
    config: Config
    progress: Callable[[str, int], None]
    on_compile: Callable[[str], None]

    def run(self, drafts: Sequence[Draft], only: Sequence[str] = ()) -> list[TrialResult]:
        """All at once, so that they share the cores. `only` has, for each draft, the one file to trace."""
        each = [[order for order in self.orders if not only or order.job.path == only[n]] for n in range(len(drafts))]
        orders = [_with(order, draft) for draft, own in zip(drafts, each) for order in own]
        deliveries = self.pool.trace(orders, lambda path: self.progress(path, len(orders)), self.on_compile)
        outcomes = []
        # The deliveries are one iterator, from which each draft takes its own.
        for draft, own in zip(drafts, each):
            outcome = TrialResult(draft, Sources(draft.files), {}, {order.job.path for order in own})
            for order, delivery in zip(own, deliveries):
                settings = self.config.settings_for(Path(order.job.path))
                for trace in delivery.traces:
                    subject = subject_of(trace, settings, outcome.sources)
                    outcome.targets[order.job.path, trace.name] = Linted(subject, findings_of(subject, settings))
            outcomes.append(outcome)
        return outcomes


def _with(order: TraceRequest, draft: Draft) -> TraceRequest:
    calls = tuple((name, draft.calls.get(call, call)) for name, call in order.job.calls)
    return order._replace(job=replace(order.job, calls=calls, substitutes=tuple(draft.files.items())))
