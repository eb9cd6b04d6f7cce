"""Shares files out among worker processes, and carries on past the targets that hang or crash."""

import contextlib
import functools
import queue
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from tpulint.base.dependencies import Dependencies, joined, state_of
from tpulint.base.processes import usable_cores
from tpulint.protocol.compiling import Abandoned, Outcome
from tpulint.protocol.messages import Compiling, Job, Read, Remark, Started, Trace
from tpulint.session import cache
from tpulint.session.compiling import UNREACHED, outcomes_of
from tpulint.session.server import Attempt, Server

_MOST_SERVERS = 8
_BAD_LUCK = re.compile(r"MemoryError|RESOURCE_EXHAUSTED|OSError|BlockingIOError|TimeoutError|RuntimeError: can't start")


class TraceRequest(NamedTuple):
    job: Job
    interpreters: tuple[str, ...]
    libraries: frozenset[str]


@dataclass
class TraceResult:
    traces: list[Trace] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    python: str = ""
    passed_over: tuple[str, ...] = ()
    read: Dependencies | None = None
    """None if it may not be kept."""


def trace_files(
    orders: Sequence[TraceRequest],
    on_start: Callable[[str], None],
    on_compile: Callable[[str], None] = lambda what: None,
) -> list[TraceResult]:
    with contextlib.closing(WorkerPool(orders)) as pool:
        return list(pool.trace(orders, on_start, on_compile))


class WorkerPool:
    """Servers for orders like these, of which each may come `repeats` times. They start when first needed."""

    def __init__(self, orders: Sequence[TraceRequest], repeats: int = 1) -> None:
        count = max(1, min(usable_cores(), _MOST_SERVERS, len(orders) * repeats))
        uses = Counter(library for order in orders for library in order.libraries)
        preload = [library for library, files in uses.items() if files * repeats > count]
        self._idle: dict[tuple[str, ...], queue.LifoQueue[Server]] = {}
        self._servers = []
        for interpreters in {order.interpreters for order in orders}:
            self._idle[interpreters] = queue.LifoQueue()
            for _ in range(count):
                self._servers.append(Server(interpreters, preload, expects_one_job=len(orders) * repeats == 1))
                self._idle[interpreters].put(self._servers[-1])
        self._pool = ThreadPoolExecutor(count)

    def trace(
        self, orders: Sequence[TraceRequest], on_start: Callable[[str], None], on_compile: Callable[[str], None]
    ) -> Iterator[TraceResult]:
        """They start at once, and come in order."""

        def fulfil(order: TraceRequest) -> TraceResult:
            job = order.job
            entry = cache.entry_for(job.cache, job, order.interpreters) if job.cache and job.is_kept else None
            if entry and (kept := cache.load(entry)):
                return replace(cast(TraceResult, kept[0]), read=kept[1])
            server = self._idle[order.interpreters].get()
            try:
                on_start(job.path)
                delivery = _trace_file(server, job, on_compile)
            finally:
                self._idle[order.interpreters].put(server)
            if entry and delivery.read:
                cache.store(entry, delivery.read, replace(delivery, read=None))
            return delivery

        return self._pool.map(fulfil, orders)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for server in self._servers:
            server.close()


def _trace_file(server: Server, job: Job, on_compile: Callable[[str], None]) -> TraceResult:
    traces: dict[str, Trace] = {}
    remarks: dict[Remark, None] = {}
    outcomes: dict[str, Outcome] = {}
    attempts: list[Attempt] = []
    while True:
        request = job.compile._replace(settled=frozenset(outcomes)) if job.compile else None
        # A jaxpr dies with its process, so a target that has yet to be compiled is traced again.
        skip = frozenset(name for name, trace in traces.items() if not (request and trace.program))
        attempts.append(attempt := server.run(replace(job, skip=skip, compile=request), on_compile))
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
    missed = UNREACHED if request else None
    delivered = [replace(trace, compiled=outcomes.get(name, missed)) for name, trace in traces.items()]
    # An interpreter that was passed over may be mended, which nothing that was read would show.
    is_repeatable = not server.passed_over and not any(
        t.failure and _BAD_LUCK.search(t.failure.reason) for t in delivered
    )
    read = _read_by(attempts) if is_repeatable else None
    return TraceResult(delivered, list(remarks), server.python or "", tuple(server.passed_over), read)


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


def _read_by(attempts: list[Attempt]) -> Dependencies | None:
    """None unless every process lived to tell."""
    told = [event.states for attempt in attempts for event in attempt.events if isinstance(event, Read)]
    if len(told) < len(attempts):
        return None
    # A worker's environment is not quite the user's, so it only names the variables.
    return {key: state or state_of(*key) for key, state in functools.reduce(joined, told).items()}
