"""Runs the rules on one file: on its text, and on the traces that workers deliver for it."""

import functools
import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tpulint.base.dependencies import joined
from tpulint.base.paths import display_path
from tpulint.diagnostics.merging import cause_of
from tpulint.diagnostics.report import FileRemark
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Failure, Trace
from tpulint.rules.base import Subject
from tpulint.rules.coverage.unreadable_file import unreadable
from tpulint.session import cache
from tpulint.session.analysis import findings_of, is_silenced, subject_of, summary_of
from tpulint.session.file_task import FileTask
from tpulint.session.requests import NOTHING_FOUND, interpreter_remarks
from tpulint.session.results import FileResult
from tpulint.session.settings import Settings
from tpulint.session.source_check import SourceCheck
from tpulint.session.unused_suppressions import commented_files, suspects, witness
from tpulint.session.workers import TraceResult
from tpulint.source import disk
from tpulint.source.files import Sources
from tpulint.source.text import Unreadable


def check_file(task: FileTask, deliveries: Iterable[TraceResult] = (), linted: Collection[str] = ()) -> FileResult:
    """Takes one delivery for each of the task's orders, and keeps the result if it may."""
    check = _FileCheck(task.path, task.named, linted, FileResult(remarks=task.remarks))
    with disk.noting(task.read):
        check.read(task.settings, has_calls=bool(task.calls))
        delivered = list(itertools.islice(deliveries, len(task.orders)))
        for (_, settings), delivery in zip(task.orders, delivered):
            check.judge(delivery, settings)
    traces_read = [delivery.read for delivery in delivered if delivery.read]
    if task.entry and len(traces_read) == len(delivered):
        cache.store(task.entry, functools.reduce(joined, traces_read, task.read), check.result)
    return check.result


@dataclass
class _FileCheck:
    """It shares nothing with another file's, so all that its result depends on is read, and noted, here."""

    path: Path
    named: bool
    linted: Collection[str]
    """The real paths of all the files in this run."""
    result: FileResult
    _sources: Sources = field(default_factory=Sources)

    def read(self, settings: Settings, *, has_calls: bool) -> None:
        source_check, sources = SourceCheck(self._sources), self._sources
        try:
            source_check.tree(self.path)
        except Unreadable as error:
            finding = unreadable(str(self.path), error, sources)
            if settings.enables(finding.code) and not is_silenced(finding, sources):
                self.result.findings += ((each.span, each) for each in settings.judged([finding]))
            self.result.declared_failed |= has_calls
        else:
            self.result.from_source = source_check.findings(self.path, settings)
            self.result.suspects = suspects(self.path, settings, sources)

    def judge(self, delivery: TraceResult, settings: Settings) -> None:
        path, named, result, traces = self.path, self.named, self.result, delivery.traces
        shown = display_path(path)
        result.remarks += interpreter_remarks([delivery])
        result.remarks += [FileRemark(shown, remark.kind, remark.text) for remark in delivery.remarks]
        alone = named and not any(trace.program or (trace.failure and trace.failure.is_explained) for trace in traces)
        placeholder = Trace(path.name, str(path), "discovered", Frame(str(path), 1), None, Failure(NOTHING_FOUND))
        if not traces and not named:
            result.remarks.append(FileRemark(shown, "no model in", shown))
        for trace in traces or [placeholder] * named:
            subject = subject_of(trace, settings, self._sources, alone=alone)
            summary, findings = summary_of(subject), findings_of(subject, settings)
            self._hear(subject, settings)
            if traces:
                result.targets.append(summary)
            own = trace.origin == "declared"
            for finding in findings:
                # Targets that a file lists in code are often one function at several sizes, each a case of its own.
                case = finding.label if own and not trace.call and finding.path == summary.path else ""
                result.findings.append(((cause_of(finding), case), finding))
            result.declared_failed |= own and trace.failure is not None and not trace.failure.is_explained

    def _hear(self, subject: Subject, settings: Settings) -> None:
        for path in sorted(commented_files(subject)):
            if path in self.linted:
                self.result.witnesses.setdefault(path, []).append(witness(subject, settings, path))
            else:
                self.result.unexamined.add(path)
