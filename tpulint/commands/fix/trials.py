"""Lints the project as drafts of it would be."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tpulint.commands.fix.draft import Draft
from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Subject
from tpulint.session.analysis import AnalysedCall, analyse
from tpulint.session.session import Session
from tpulint.session.target import Target
from tpulint.source.files import Sources

Key = tuple[Target, str]
"""A target, and the name of one of its calls."""


class Figures(NamedTuple):
    parameters: int
    padded_flops: int
    seconds: float
    peak_bytes: int
    traffic_bytes: int
    compiler_cycles: int | None = None
    compiler_peak_bytes: int | None = None


class Linted(NamedTuple):
    call: AnalysedCall
    findings: list[Finding]

    @property
    def subject(self) -> Subject:
        """Of a call that traced."""
        assert self.call.subject
        return self.call.subject

    @property
    def figures(self) -> Figures:
        timeline, compiled = self.subject.timeline, self.subject.compiled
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
    traced: Sequence[Target]

    def broke(self, before: "TrialResult") -> str | None:
        """Why a target that traced no longer does."""
        for key, linted in before.targets.items():
            now = self.targets.get(key)
            if key[0] in self.traced and linted.call.subject and not (now and now.call.subject):
                failure = now and now.call.trace.failure
                return failure.reason if failure else f"{key[1]} is no longer found"
            if now and _doubts(now) > _doubts(linted):
                return f"{key[1]} then traces only with other arguments"
            old = {finding.code for finding in linted.findings if _is_breakage(finding)}
            for finding in now.findings if now else ():
                if _is_breakage(finding) and finding.code not in old:
                    return finding.message
        return None


def _is_breakage(finding: Finding) -> bool:
    """An error, or numerics that would give a worse model."""
    return finding.severity == "error" or (finding.severity == "warning" and finding.code.startswith("TPU9"))


def _doubts(linted: Linted) -> int:
    """They grow when discovery, finding that an edited size fails, falls back on another."""
    return len(linted.call.trace.guessed) + len(linted.call.trace.assumed)


@dataclass
class Trials:
    session: Session
    targets: Sequence[Target]

    def run(self, drafts: Sequence[Draft], only: Sequence[Target] = ()) -> list[TrialResult]:
        """All at once, so that they share the cores. `only` has, for each draft, the one target to trace."""
        each = [[only[n]] if only else self.targets for n in range(len(drafts))]
        started = iter(self.session.trace([_with(target, draft) for draft, own in zip(drafts, each) for target in own]))
        results = [TrialResult(draft, Sources(draft.files), {}, own) for draft, own in zip(drafts, each)]
        for result in results:
            for target, tracing in zip(result.traced, started):
                traced = tracing.result()
                for call in analyse(tracing.target, traced, result.sources) if traced else ():
                    result.targets[target, call.trace.name] = Linted(call, call.findings())
        return results


def _with(target: Target, draft: Draft) -> Target:
    calls = tuple((name, draft.calls.get(call, call)) for name, call in target.calls)
    script = target.script
    if script and (command := draft.commands.get(shlex.join(script.command))):
        script = replace(script, command=tuple(shlex.split(command)))
    return replace(target, calls=calls, script=script, substitutes=tuple(draft.files.items()))
