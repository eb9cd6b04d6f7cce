"""Profiles files, from their paths to a Profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tpulint.base.paths import display_path
from tpulint.compiler.compilation import Compilation
from tpulint.cost.bottleneck import Bottleneck, bottleneck
from tpulint.cost.breakdown import Breakdown, Line
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import FileRemark, compiler_tally
from tpulint.hardware.chips import Chip
from tpulint.ir.program import Frame
from tpulint.protocol.notation import EXAMPLE
from tpulint.rules.coverage.untraced_model import shell_word, way_out
from tpulint.session.analysis import AnalysedCall, analyse
from tpulint.session.config import Config
from tpulint.session.session import Selection, Session
from tpulint.session.target import Target
from tpulint.session.tracing import NOTHING_FOUND
from tpulint.source.files import Sources
from tpulint.source.span import Span

_WAY_OUT = f"Say what to call, as in: tpulint profile model.py --target '{EXAMPLE}'"


class ChipProfile(NamedTuple):
    """One target, priced for one chip."""

    summary: TargetSummary
    timeline: Timeline
    breakdown: Breakdown
    bottleneck: Bottleneck
    compiled: Compilation | None = None

    @property
    def chip(self) -> Chip:
        return self.timeline.chip

    @property
    def label(self) -> str:
        return chip_label(self.summary)


class Untraced(NamedTuple):
    summary: TargetSummary
    span: Span
    advice: str


def chip_label(summary: TargetSummary) -> str:
    """A chip file goes by its own name, so that it can stand beside the chip that it is based on."""
    return summary.chip_file or summary.slice or summary.chip


@dataclass(frozen=True)
class TargetProfile:
    outcomes: tuple[ChipProfile | Untraced, ...]
    """One for each chip."""

    @property
    def steps(self) -> list[ChipProfile]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, ChipProfile)]

    @property
    def failures(self) -> list[Untraced]:
        return [outcome for outcome in self.outcomes if isinstance(outcome, Untraced)]

    @property
    def title(self) -> str:
        summary = self.outcomes[0].summary
        return summary.name if summary.origin == "declared" or not self.steps else summary.call or summary.name

    @property
    def path(self) -> str:
        return self.outcomes[0].summary.path


@dataclass(frozen=True)
class Profile:
    chips: tuple[Chip, ...]
    targets: tuple[TargetProfile, ...]
    problems: tuple[str, ...]
    """Paths that could not be profiled."""
    remarks: tuple[FileRemark, ...]
    sources: Sources

    @property
    def incomplete(self) -> bool:
        uncompiled = any(step.compiled and step.compiled.failure for target in self.targets for step in target.steps)
        return bool(self.problems) or uncompiled or any(target.failures for target in self.targets)

    def span(self, line: Line) -> Span:
        return self.sources.span(Frame(line.path, line.number))

    def code(self, line: Line | None) -> str:
        return self.sources.text(line.path).line(line.number).strip() if line else ""

    def place(self, line: Line | None) -> str:
        return self.span(line).without_column if line else "(no source line)"

    def closing_line(self) -> str:
        traced = sum(not target.failures for target in self.targets)
        looked = f"Profiled {traced} of {len(self.targets)} models."
        if not any(target.steps for target in self.targets):
            return looked
        if compiled := compiler_tally(step.summary for target in self.targets for step in target.steps):
            return f"{looked} {compiled} Figures are for one device and one call; nothing ran on a TPU."
        return f"{looked} Every figure is an estimate for one device and one call; nothing ran on a TPU."


def profile_of(session: Session, selection: Selection, configs: Sequence[Config]) -> Profile:
    """There is a config for each chip."""
    targets = [target for config in configs for target in session.targets(selection, config)]
    sources, problems, remarks = Sources(), list(session.problems), list(session.skipped)
    by_name: dict[object, list[ChipProfile | Untraced]] = {}
    for tracing in session.trace(targets):
        target, shown, traced = tracing.target, display_path(tracing.target.path), tracing.result()
        remarks += tracing.remarks
        if target.settings.no_trace:
            problems.append(f"a profile has to run {shown}, but its settings say no-trace. --trace allows it.")
        elif (error := tracing.unreadable) and (target.named or target.calls):
            problems.append(f"{shown}:{error.line}: {error}")
        elif error:
            remarks.append(FileRemark(shown, "could not read", f"{shown} ({error})"))
        elif traced and not traced.traces and target.named:
            problems.append(f"nothing to profile in {shown}: {NOTHING_FOUND}. {_WAY_OUT}")
        for call in analyse(target, traced, sources) if traced else ():
            by_name.setdefault((target.path, target.script, call.trace.name), []).append(_broken_down(call, target))
    if not by_name and not problems:
        problems.append(f"found no model to profile in {', '.join(selection.paths)}. {_WAY_OUT}")
    return Profile(
        chips=tuple(config.settings_for(selection.folder).tpu for config in configs),
        targets=tuple(TargetProfile(tuple(outcomes)) for outcomes in by_name.values()),
        problems=tuple(dict.fromkeys(problems)),
        remarks=tuple(dict.fromkeys(remarks)),
        sources=sources,
    )


def _broken_down(call: AnalysedCall, target: Target) -> ChipProfile | Untraced:
    trace = call.trace
    if subject := call.subject:
        timeline = subject.timeline
        verdict = bottleneck(timeline, fits=call.summary.fit != "does not fit")
        return ChipProfile(call.summary, timeline, Breakdown(timeline), verdict, subject.compiled)
    assert trace.failure
    what = "--command ..." if target.script else shell_word(display_path(trace.path))
    advice = f"`tpulint check {what}` explains it, and the way out"
    if not trace.failure.is_explained:
        advice = way_out(trace).replace(": tpulint ", ": tpulint profile ", 1)
    return Untraced(call.summary, call.sources.span((*trace.failure.frames, trace.anchor)[0]), advice)
