"""Profiles files, from their paths to a Profile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tpulint.base.paths import display_path
from tpulint.commands.check import Progress
from tpulint.compiler.compilation import Compilation
from tpulint.cost.bottleneck import Bottleneck, bottleneck
from tpulint.cost.breakdown import Breakdown, Line
from tpulint.cost.timeline import Timeline
from tpulint.diagnostics.findings import TargetSummary
from tpulint.diagnostics.report import FileRemark, compiler_tally
from tpulint.hardware.chips import Chip
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.protocol.notation import EXAMPLE
from tpulint.rules.coverage import untraced_model
from tpulint.session.analysis import subject_of, summary_of
from tpulint.session.chip_dependence import asks_for_chip
from tpulint.session.config import Config
from tpulint.session.files import collect_files
from tpulint.session.requests import NOTHING_FOUND, interpreter_remarks, request_for
from tpulint.session.settings import Settings
from tpulint.session.workers import TraceRequest, TraceResult, trace_files
from tpulint.source.files import Sources
from tpulint.source.span import Span
from tpulint.source.text import Unreadable, read_source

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


@dataclass
class Profiler:
    configs: Sequence[Config]
    """One for each chip."""
    calls: Mapping[Path, Sequence[str]]
    """By file, targets that take the place of all others."""
    on_compile: Callable[[str], None] = lambda what: None
    _sources: Sources = field(default_factory=Sources)
    _remarks: list[FileRemark] = field(default_factory=list)
    _problems: list[str] = field(default_factory=list)

    def run(self, paths: Sequence[str], folder: Path, progress: Progress) -> Profile:
        files, self._problems = collect_files(paths, self.configs[0], with_declared=False)
        wanted = {path: orders for path, named in files.items() if (orders := self._orders(path, named))}
        orders = list(dict.fromkeys(order for for_file in wanted.values() for order in for_file))
        deliveries = trace_files(orders, lambda path: progress(display_path(path), len(orders)), self.on_compile)
        delivered = dict(zip(orders, deliveries))
        targets = [
            target
            for path, for_file in wanted.items()
            for target in self._targets(path, [delivered[order] for order in for_file], named=files[path])
        ]
        if not targets and not self._problems:
            self._problems.append(f"found no model to profile in {', '.join(paths)}. {_WAY_OUT}")
        return Profile(
            chips=tuple(config.settings_for(folder).tpu for config in self.configs),
            targets=tuple(targets),
            problems=tuple(self._problems),
            remarks=tuple(dict.fromkeys([*interpreter_remarks(deliveries), *self._remarks])),
            sources=self._sources,
        )

    def _orders(self, path: Path, named: bool) -> list[TraceRequest]:
        """One for each chip, or none. They are equal wherever one trace will do."""
        settings, shown = self.configs[0].settings_for(path), display_path(path)
        calls = settings.calls_in(path, self.calls.get(path, ()))
        try:
            tree = read_source(path).parse()
        except Unreadable as error:
            if named or calls:
                self._problems.append(f"{shown}:{error.line}: {error}")
            else:
                self._remarks.append(FileRemark(shown, "could not read", f"{shown} ({error})"))
            return []
        orders = []
        for config in self.configs:
            order = request_for(path, tree, config.settings_for(path), calls, named)
            if not isinstance(order, TraceRequest):
                self._remarks += order
                return []
            orders.append(order)
        if settings.no_trace:
            self._problems.append(f"a profile has to run {shown}, but its settings say no-trace. --trace allows it.")
            return []
        if len(orders) > 1 and asks_for_chip(path, settings.root, self._sources):
            self._remarks.append(FileRemark(shown, "traced for each chip, since it reads device_kind", shown))
            return orders
        return [order._replace(job=replace(order.job, chip=orders[0].job.chip)) for order in orders]

    def _targets(self, path: Path, deliveries: list[TraceResult], *, named: bool) -> list[TargetProfile]:
        shown = display_path(path)
        by_name: dict[str, list[ChipProfile | Untraced]] = {}
        for config, delivery in zip(self.configs, deliveries):
            self._remarks += [FileRemark(shown, remark.kind, remark.text) for remark in delivery.remarks]
            for trace in delivery.traces:
                by_name.setdefault(trace.name, []).append(self._price(trace, config.settings_for(path)))
        if not by_name and named:
            self._problems.append(f"nothing to profile in {shown}: {NOTHING_FOUND}. {_WAY_OUT}")
        elif not by_name:
            self._remarks.append(FileRemark(shown, "no model in", shown))
        return [TargetProfile(tuple(outcomes)) for outcomes in by_name.values()]

    def _price(self, trace: Trace, settings: Settings) -> ChipProfile | Untraced:
        subject = subject_of(replace(trace, rival=None), settings, self._sources)
        if timeline := subject.timeline:
            return ChipProfile(
                summary_of(subject), timeline, Breakdown(timeline), bottleneck(timeline), subject.compiled
            )
        frames = trace.failure.frames if trace.failure else ()
        finding = next(untraced_model.check(subject), None)
        advice = f"`tpulint check {untraced_model.shell_word(display_path(trace.path))}` explains it, and the way out"
        if finding:
            advice = finding.help.replace(": tpulint ", ": tpulint profile ", 1)
        return Untraced(summary_of(subject), self._sources.span(frames[0] if frames else trace.anchor), advice)
