"""Decides what a worker is told about each target, and starts the workers."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tpulint.base.dependencies import ANOTHER_PROCESS, UNKNOWN, Dependencies
from tpulint.base.paths import display_path
from tpulint.base.processes import usable_cores
from tpulint.diagnostics.report import FileRemark
from tpulint.protocol.messages import Job
from tpulint.session.chip_dependence import asks_for_chip
from tpulint.session.compiling import with_request
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.kept_runs import observe_or_recall
from tpulint.session.progress import Progress
from tpulint.session.server import Warm
from tpulint.session.target import Target
from tpulint.session.workers import TraceRequest, TraceResult, WorkerPool
from tpulint.source import disk
from tpulint.source.files import Sources
from tpulint.source.survey import survey
from tpulint.source.text import Unreadable, read_source

NOTHING_FOUND = "it has no module, jitted function or script call that tpulint recognises"
TEST_FILE = re.compile(r"test_.*|.*_test|conftest")


@dataclass
class Tracing:
    """A target on its way to its traces."""

    target: Target
    remarks: list[FileRemark] = field(default_factory=list)
    read: Dependencies = field(default_factory=dict)
    """What deciding on its request took."""
    unreadable: Unreadable | None = None
    request: TraceRequest | None = None
    """None if it is passed over."""
    wait: Callable[[], TraceResult] | None = None
    """None if it is not traced."""
    traced: TraceResult | None = None
    """Once it has been waited for."""
    is_kept: bool = True
    """Its findings are those that the command line would give in the current folder."""

    def result(self) -> TraceResult | None:
        """Waits for the worker, and adds its remarks to this one's."""
        if self.traced or not self.wait:
            return self.traced
        result, shown = self.wait(), display_path(self.target.path)
        self.traced = result = result if self.is_kept else replace(result, read=None)
        self.remarks += (FileRemark("", "passed over", text) for text in result.passed_over)
        self.remarks += (FileRemark(shown, remark.kind, remark.text) for remark in result.remarks)
        self.remarks += result.run.remarks() if result.run else ()
        if result.run and (result.read or {}).get(ANOTHER_PROCESS) == UNKNOWN:
            self.remarks.append(FileRemark(shown, "not cached, since it starts another process", shown))
        self.remarks += [FileRemark(shown, "no model in", shown)] * (
            not (result.traces or self.target.named or self.target.skip)
        )
        return result


class Tracer:
    def __init__(self, progress: Progress, repeats: int, lent: WorkerPool | None, warm: Warm | None) -> None:
        """A pool that is `lent` is left open."""
        self._progress, self._repeats, self._lent, self._warm = progress, repeats, lent, warm
        self._pool, self._scripts = lent, lent or WorkerPool(usable_cores())

    def start(self, targets: Sequence[Target]) -> list[Tracing]:
        tracings = list(map(prepared, targets))
        files = [each for each in tracings if each.request and each.target.is_file]
        _share_across_chips(files)
        requests = list(dict.fromkeys(each.request for each in files if each.request))
        if requests:
            self._pool = self._pool or WorkerPool.sized_for(requests, self._repeats)
            futures = dict(zip(requests, self._pool.submit(requests, self._progress, self._warm)))
        for each in tracings:
            each.is_kept = not self._warm or self._warm.folder == os.getcwd()
            if each.target.trace:
                each.wait = functools.partial(TraceResult, [each.target.trace])
            elif each.request and each.target.script:
                # In the caller's thread, which alone sees Ctrl-C.
                each.wait = functools.partial(
                    observe_or_recall, each.request, self._progress, self._scripts, self._warm
                )
            elif each.request:
                each.wait = futures[each.request].result
        return tracings

    def close(self) -> None:
        for pool in {self._pool, self._scripts} - {self._lent}:
            if pool:
                pool.close()


def prepared(target: Target) -> Tracing:
    tracing, settings, script = Tracing(target), target.settings, target.script
    if target.trace or settings.no_trace:
        return tracing
    path = script.command[0] if script and script.is_module else str(target.path)
    job = Job(path, str(settings.root), timeout=settings.timeout, script=script, substitutes=target.substitutes)
    job, libraries = replace(job, cache=target.cache_folder()), frozenset[str]()
    if not script:
        try:
            with disk.noting(tracing.read):
                found = survey(read_source(target.path).parse())
        except Unreadable as error:
            return replace(tracing, unreadable=error)
        shown, is_wanted = display_path(path), target.calls or target.named
        if found.is_other_keras and not (is_wanted or found.has_hook):
            return replace(tracing, remarks=[FileRemark(shown, "not checked (keras on another backend)", shown)])
        if not (is_wanted or found.may_hold_model):
            return replace(tracing, remarks=[FileRemark(shown, "no model in", shown)] * found.uses_jax)
        if not (is_wanted or found.has_hook) and TEST_FILE.fullmatch(target.path.stem):
            return replace(tracing, remarks=[FileRemark(shown, "skipped tests (name one to lint it)", shown)])
        job = replace(job, calls=target.calls, skip=target.skip, has_hook=found.has_hook, train=settings.train)
        job, libraries = replace(job, max_memory=settings.max_memory, keywords=target.keywords), found.libraries
    pythons = candidate_interpreters(settings.python, settings.root)
    return replace(tracing, request=TraceRequest(with_request(job.on(settings.tpu), settings), pythons, libraries))


def _share_across_chips(tracings: list[Tracing]) -> None:
    """One trace serves several chips, unless the code asks which it is on."""
    first: dict[TraceRequest, TraceRequest] = {}
    for each in tracings:
        assert each.request
        shared = first.setdefault(each.request._replace(job=replace(each.request.job, chip="")), each.request)
        if shared == each.request:
            continue
        with disk.noting(each.read):
            asks = asks_for_chip(each.target.path, each.target.settings.root, Sources())
        shown = display_path(each.target.path)
        each.remarks += [FileRemark(shown, "traced for each chip, since it reads device_kind", shown)] * asks
        each.request = each.request if asks else shared
