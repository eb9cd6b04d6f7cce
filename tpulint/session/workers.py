"""Shares files out among worker processes, and carries on past the targets that hang or crash."""

import contextlib
import functools
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

from tpulint.base.dependencies import Dependencies, joined, state_of
from tpulint.base.paths import display_path
from tpulint.base.processes import usable_cores
from tpulint.protocol.compiling import Abandoned, Outcome
from tpulint.protocol.messages import Compiling, GuardKind, Job, Read, Remark, Started, Trace
from tpulint.session import cache
from tpulint.session.compiling import UNREACHED, outcomes_of
from tpulint.session.observation import Observation
from tpulint.session.progress import Progress
from tpulint.session.server import Attempt, Cancelled, Server, Warm

MOST_SERVERS, _SPARE_SERVERS = 8, 2
_BAD_LUCK = re.compile(
    r"MemoryError|RESOURCE_EXHAUSTED|OSError|BlockingIOError|TimeoutError|RuntimeError: can't start"
    # Native code looks for a file unseen.
    r"|No such file|NOT_FOUND|does not exist|[Uu]nable to open|[Ff]ailed to open"
)


class TraceRequest(NamedTuple):
    job: Job
    interpreters: tuple[str, ...]
    libraries: frozenset[str]


@dataclass
class TraceResult:
    traces: list[Trace] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    passed_over: tuple[str, ...] = ()
    """Why each interpreter before the one that was used would not do."""
    read: Dependencies | None = None
    """None if it may not be kept."""
    run: Observation | None = None
    """What a script did besides."""
    guard: GuardKind | None = None
    inputs: Dependencies | None = None
    """As `read`, also where it may not be kept. None if a process did not live to tell."""


class WorkerPool:
    """Fork servers for each interpreter, started on first use. It traces `count` files at a time."""

    def __init__(self, count: int, preload: Collection[str] = (), *, expects_one_job: bool = False) -> None:
        self._count, self._preload, self._expects_one_job = count, preload, expects_one_job
        self._idle: list[Server] = []
        self._kinds: dict[Server, object] = {}
        self._lock, self._is_closed = threading.Lock(), False
        self._pool = ThreadPoolExecutor(count)

    @classmethod
    def sized_for(cls, requests: Sequence[TraceRequest], repeats: int) -> "WorkerPool":
        """Each request may come `repeats` times."""
        count = max(1, min(usable_cores(), MOST_SERVERS, len(requests) * repeats))
        uses = Counter(library for request in requests for library in request.libraries)
        preload = [library for library, files in uses.items() if files * repeats > count]
        return cls(count, preload, expects_one_job=len(requests) * repeats == 1)

    @contextlib.contextmanager
    def server_for(self, request: TraceRequest, warm: Warm | None) -> Iterator[Server]:
        with self._lock:
            self._idle.remove(server := self._idle_server(request, warm))
        try:
            yield server
        finally:
            with self._lock:
                self._idle.append(server)
                # Each holds a jax in memory.
                if not self._is_closed and len(self._idle) > self._count + _SPARE_SERVERS:
                    del self._kinds[oldest := self._idle.pop(0)]
                    oldest.close()

    def warm_up(self, request: TraceRequest, warm: Warm) -> None:
        """Starts a server in the background, if the cache or a timeout has left none for the request's next time."""
        with self._lock:
            if not any(kind == _kind_of(request) and each not in self._idle for each, kind in self._kinds.items()):
                server = self._idle_server(request, warm)
                self._pool.submit(server.start, request.job)

    def _idle_server(self, request: TraceRequest, warm: Warm | None) -> Server:
        """The one that was used last, which has imported the most, or else a new one."""
        if self._is_closed:
            raise Cancelled
        kind = _kind_of(request)
        if not (server := next((each for each in reversed(self._idle) if self._kinds[each] == kind), None)):
            preload = {*self._preload, *(request.libraries if warm else ())}
            self._idle.append(server := Server(request.interpreters, preload, expects_one_job=self._expects_one_job))
            self._kinds[server] = kind
        return server

    def submit(
        self, requests: Sequence[TraceRequest], progress: Progress, warm: Warm | None = None
    ) -> list[Future[TraceResult]]:
        def fulfil(request: TraceRequest) -> TraceResult:
            job = request.job
            entry = cache_entry(request, warm)
            if kept := recall(entry):
                return kept
            with self.server_for(request, warm) as server:
                progress.tracing(display_path(job.path), len(requests))
                result = _trace_file(server, job, progress.compiling, warm)
            keep(entry, result)
            return result

        return [self._pool.submit(fulfil, request) for request in requests]

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        for server in self._kinds:
            server.close()


def _kind_of(request: TraceRequest) -> object:
    script = request.job.script
    return request.interpreters, script and script.environment


def cache_entry(request: TraceRequest, warm: Warm | None) -> Path | None:
    job = request.job
    if not (job.cache and job.is_kept):
        return None
    return cache.entry_for(job.cache, job, request.interpreters, warm.folder if warm else os.getcwd())


def recall(entry: Path | None) -> TraceResult | None:
    kept = entry and cache.load(entry)
    return replace(cast(TraceResult, kept[0]), read=kept[1], inputs=kept[1]) if kept else None


def keep(entry: Path | None, result: TraceResult) -> None:
    if entry and result.read:
        cache.store(entry, result.read, replace(result, read=None, inputs=None))


def _trace_file(server: Server, job: Job, on_compile: Callable[[str], None], warm: Warm | None) -> TraceResult:
    traces: dict[str, Trace] = {}
    remarks: dict[Remark, None] = {}
    outcomes: dict[str, Outcome] = {}
    attempts: list[Attempt] = []
    while True:
        compile_request = job.compile._replace(settled=frozenset(outcomes)) if job.compile else None
        # A jaxpr dies with its process, so a target that has yet to be compiled is traced again.
        skip = frozenset(name for name, trace in traces.items() if not (compile_request and trace.program))
        rest = replace(job, skip=job.skip | skip, compile=compile_request)
        attempts.append(attempt := server.run(rest, on_compile, warm))
        outcomes |= outcomes_of(attempt, job)
        # Every trace is in by the first compile, and the outcomes tell of a death after that.
        death = None if any(isinstance(event, Compiling) for event in attempt.events) else attempt.death
        underway = _collect(attempt, traces, remarks)
        wanted = max((trace.failure.devices or 0 for trace in traces.values() if trace.failure), default=0)
        if wanted > (job.devices or 0) and not job.on_slice:
            # The device count is fixed once a backend starts, so more devices take a new process.
            job = replace(job, devices=wanted)
            outcomes = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome.result, Abandoned)}
            traces = {name: trace for name, trace in traces.items() if not (trace.failure and trace.failure.devices)}
        elif death and underway:
            traces[underway.name] = replace(underway, failure=death)
        elif death or not attempt.death or all(t.name in outcomes for t in traces.values() if t.program):
            break
    if death:
        unfinished = replace(job, skip=frozenset(traces)).unstarted()
        traces |= {trace.name: replace(trace, failure=death) for trace in unfinished}
    missed = UNREACHED if compile_request else None
    delivered = [replace(trace, compiled=outcomes.get(name, missed)) for name, trace in traces.items()]
    # An interpreter that was passed over may be mended, which nothing that was read would show.
    is_repeatable = not server.passed_over and not any(
        t.failure and _BAD_LUCK.search(t.failure.reason) for t in delivered
    )
    inputs = read_by(attempts)
    read = inputs if is_repeatable else None
    return TraceResult(delivered, list(remarks), server.why_passed_over, read, None, attempts[0].guard, inputs)


def _collect(attempt: Attempt, traces: dict[str, Trace], remarks: dict[Remark, None]) -> Trace | None:
    """Adds the attempt's own, and returns the target that was under way at its end."""
    underway = None
    for event in attempt.events:
        if isinstance(event, Remark):
            remarks[event] = None
        elif isinstance(event, Started):
            underway = event.trace
        elif isinstance(event, Trace):
            traces[event.name], underway = event, None
    return underway


def read_by(attempts: list[Attempt]) -> Dependencies | None:
    """None unless every process lived to tell."""
    told = [event.states for attempt in attempts for event in attempt.events if isinstance(event, Read)]
    if len(told) < len(attempts):
        return None
    # A worker's environment is not quite the user's, so it only names the variables.
    return {key: state or state_of(*key) for key, state in functools.reduce(joined, told).items()}
