"""Shares files out among worker processes, and carries on past the targets that hang or crash."""

import contextlib
import os
import queue
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tpulint.compiler.outcomes import Abandoned, Outcome
from tpulint.dependencies import Dependencies
from tpulint.engine import trace_cache
from tpulint.engine.compiling import UNREACHED, outcomes_of
from tpulint.engine.server import Server
from tpulint.messages import Compiling, Job, Remark, Started, Trace

_MOST_SERVERS = 8


class Order(NamedTuple):
    job: Job
    interpreters: tuple[str, ...]
    libraries: frozenset[str]


@dataclass
class Delivery:
    traces: list[Trace] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    python: str = ""
    passed_over: tuple[str, ...] = ()


def trace_files(
    orders: Sequence[Order], on_start: Callable[[str], None], on_compile: Callable[[str], None] = lambda what: None
) -> list[Delivery]:
    with contextlib.closing(Crew(orders)) as crew:
        return crew.trace(orders, on_start, on_compile)


class Crew:
    """Servers for orders like these, of which each may come `repeats` times. They start when first needed."""

    def __init__(self, orders: Sequence[Order], repeats: int = 1) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        count = max(1, min(cores, _MOST_SERVERS, len(orders) * repeats))
        uses = Counter(library for order in orders for library in order.libraries)
        preload = [library for library, files in uses.items() if files * repeats > count]
        self._idle: dict[tuple[str, ...], queue.LifoQueue[Server]] = {}
        self._servers = []
        for interpreters in {order.interpreters for order in orders}:
            self._idle[interpreters] = queue.LifoQueue()
            for _ in range(count):
                self._servers.append(Server(interpreters, preload))
                self._idle[interpreters].put(self._servers[-1])
        self._pool = ThreadPoolExecutor(count)

    def trace(
        self, orders: Sequence[Order], on_start: Callable[[str], None], on_compile: Callable[[str], None]
    ) -> list[Delivery]:
        def fulfil(order: Order) -> Delivery:
            job = order.job
            entry = trace_cache.entry_for(job.cache, job, order.interpreters) if job.cache and job.is_kept else None
            if entry and isinstance(kept := trace_cache.load(entry), Delivery):
                return kept
            server = self._idle[order.interpreters].get()
            try:
                on_start(job.path)
                delivery, read = _trace_file(server, job, on_compile)
            finally:
                self._idle[order.interpreters].put(server)
            # A failure may come of a timeout, and an interpreter that was passed over may be mended.
            if entry and read and not delivery.passed_over and all(trace.program for trace in delivery.traces):
                trace_cache.store(entry, read, delivery)
            return delivery

        return list(self._pool.map(fulfil, orders))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for server in self._servers:
            server.close()


def _trace_file(server: Server, job: Job, on_compile: Callable[[str], None]) -> tuple[Delivery, Dependencies | None]:
    """With what it read, if every process lived to tell."""
    read: Dependencies | None = Dependencies({}, frozenset())
    traces: dict[str, Trace] = {}
    remarks: dict[Remark, None] = {}
    outcomes: dict[str, Outcome] = {}
    while True:
        request = job.compile._replace(settled=frozenset(outcomes)) if job.compile else None
        # A jaxpr dies with its process, so a target that has yet to be compiled is traced again.
        skip = frozenset(name for name, trace in traces.items() if not (request and trace.program))
        attempt = server.run(replace(job, skip=skip, compile=request), on_compile)
        events, death = attempt.events, attempt.death
        outcomes |= outcomes_of(attempt, job)
        if any(isinstance(event, Compiling) for event in events):
            # Every trace was in by then, and the outcomes tell of the death.
            death = None
        told = next((event for event in events if isinstance(event, Dependencies)), None)
        read = Dependencies(told.states | read.states, told.variables | read.variables) if told and read else None
        underway = None
        for event in events:
            if isinstance(event, Remark):
                remarks[event] = None
            elif isinstance(event, Started):
                underway = event.trace
            elif isinstance(event, Trace):
                traces[event.name], underway = event, None
        wanted = max((trace.failure.devices or 0 for trace in traces.values() if trace.failure), default=0)
        if wanted > (job.devices or 0) and not job.on_slice:
            # The device count is fixed once a backend starts, so more devices take a new process.
            job = replace(job, devices=wanted)
            outcomes = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome.result, Abandoned)}
            traces = {name: trace for name, trace in traces.items() if not (trace.failure and trace.failure.devices)}
        elif death and underway:
            traces[underway.name] = replace(underway, failure=death)
        elif attempt.death and not death and any(t.program and t.name not in outcomes for t in traces.values()):
            continue
        else:
            if death:
                unfinished = replace(job, skip=frozenset(traces)).unstarted()
                traces |= {trace.name: replace(trace, failure=death) for trace in unfinished}
            missed = UNREACHED if request else None
            delivered = [replace(trace, compiled=outcomes.get(name, missed)) for name, trace in traces.items()]
            return Delivery(delivered, list(remarks), server.python or "", tuple(server.passed_over)), read
