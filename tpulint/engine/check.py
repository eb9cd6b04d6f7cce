"""Lints files, from their paths to a Report."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpulint.engine.analysis import cause_of, findings_of, is_silenced, once_each, ranked, subject_of, summary_of
from tpulint.engine.config import Config
from tpulint.engine.files import collect_files
from tpulint.engine.orders import NOTHING_FOUND, calls_for, interpreter_remarks, order_for
from tpulint.engine.settings import Settings
from tpulint.engine.source_check import SourceCheck, distinct, merged
from tpulint.engine.unused_suppressions import unused_suppressions
from tpulint.engine.workers import Delivery, Order, trace_files
from tpulint.findings import Finding, TargetSummary
from tpulint.graph import Frame
from tpulint.messages import Failure, Trace
from tpulint.report import FileRemark, Report
from tpulint.rules.base import Subject
from tpulint.rules.unreadable_file import unreadable
from tpulint.rules.unused_suppression import unused
from tpulint.source.files import Sources, display_path
from tpulint.source.text import Unreadable

Progress = Callable[[str, int], None]
"""Told each file as its turn comes, and how many there are."""


@dataclass
class Check:
    config: Config
    calls: Mapping[Path, Sequence[str]] = field(default_factory=dict)
    """By file, targets that take the place of all others."""
    in_hook: bool = False
    on_compile: Callable[[str], None] = lambda what: None
    _sources: Sources = field(default_factory=Sources)
    _targets: list[TargetSummary] = field(default_factory=list)
    _findings: list[tuple[object, Finding]] = field(default_factory=list)
    _remarks: list[FileRemark] = field(default_factory=list)
    _from_source: list[Finding] = field(default_factory=list)
    _subjects: list[Subject] = field(default_factory=list)
    _has_suppressions: bool = False
    _declared_failed: bool = False

    def __post_init__(self) -> None:
        self._source_check = SourceCheck(self._sources)

    def run(self, paths: Sequence[str], settings: Settings, progress: Progress) -> Report:
        files, problems = collect_files(paths, self.config, with_declared=self.in_hook)
        wanted = [each for path, named in files.items() for each in self._orders(path, named and not self.in_hook)]
        orders = [order for order, _ in wanted]
        deliveries = trace_files(orders, lambda path: progress(display_path(path), len(orders)), self.on_compile)
        self._has_suppressions = any("tpulint:" in self._sources.text(str(path)).text for path in files)
        for (order, own), delivery in zip(wanted, deliveries):
            path = Path(order.job.path)
            self._judge(own, path, delivery, named=files[path] and not self.in_hook)
        for each in unused_suppressions(list(files), self._subjects, self.config, self._sources):
            found = self.config.settings_for(Path(each.place.path)).judged(
                [unused(each.place, each.codes, self._sources)]
            )
            self._findings += ((each.place, finding) for finding in found)
        return Report(
            chip=settings.tpu.name,
            targets=tuple(self._targets),
            findings=ranked(merged(once_each(self._findings), distinct(self._from_source))),
            problems=tuple(problems),
            remarks=(*interpreter_remarks(deliveries), *self._remarks),
            files=len(files),
            traced=not settings.no_trace,
            incomplete=bool(problems) or self._declared_failed,
            sources=self._sources,
            paths=tuple(map(str, files)),
        )

    def _orders(self, path: Path, named: bool) -> list[tuple[Order, Settings]]:
        settings = self.config.settings_for(path)
        calls = calls_for(path, settings, self.calls.get(path, ()))
        try:
            tree = self._source_check.tree(path)
        except Unreadable as error:
            finding = unreadable(str(path), error, self._sources)
            if settings.enables(finding.code) and not is_silenced(finding, self._sources):
                self._findings += ((each.span, each) for each in settings.judged([finding]))
            self._declared_failed |= bool(calls)
            return []
        self._from_source += self._source_check.findings(path, settings)
        given, orders = self.calls.get(path, ()), []
        for own in [] if settings.no_trace else [settings] if given else self.config.by_chip(path):
            order = order_for(path, tree, own, calls_for(path, own, given), named)
            if isinstance(order, Order):
                orders.append((order, own))
            else:
                self._remarks += order
        return orders

    def _judge(self, settings: Settings, path: Path, delivery: Delivery, *, named: bool) -> None:
        traces = delivery.traces
        self._remarks += [FileRemark(display_path(path), remark.kind, remark.text) for remark in delivery.remarks]
        alone = named and not any(trace.program or (trace.failure and trace.failure.is_explained) for trace in traces)
        nothing_found = Failure(NOTHING_FOUND)
        placeholder = Trace(os.path.basename(path), str(path), "discovered", Frame(str(path), 1), None, nothing_found)
        if not traces and not named:
            self._remarks.append(FileRemark(display_path(path), "no model in", display_path(path)))
        for trace in traces or [placeholder] * named:
            subject = subject_of(trace, settings, self._sources, alone=alone)
            summary, findings = summary_of(subject), findings_of(subject, settings)
            self._subjects += [subject] * self._has_suppressions
            if traces:
                self._targets.append(summary)
            own = trace.origin == "declared"
            for finding in findings:
                # Targets that a file lists in code are often one function at several sizes, each a case of its own.
                case = finding.label if own and not trace.call and finding.path == summary.path else ""
                self._findings.append(((cause_of(finding), case), finding))
            self._declared_failed |= own and trace.failure is not None and not trace.failure.is_explained
