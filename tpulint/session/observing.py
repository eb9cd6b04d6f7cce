"""Has a worker run a script, and puts together what it reported."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from tpulint.ir.program import Frame
from tpulint.protocol.messages import Failure, Job, Observed, Trace
from tpulint.protocol.observations import Compile, Site, Static, Tally
from tpulint.session.compiling import CUT_SHORT, UNREACHED, outcomes_of
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.server import Attempt, Server
from tpulint.session.settings import Settings

_Key = tuple[Site, frozenset[Static]]
_NO_STEP = "jit the step with jax.jit, nnx.jit or the like; or lint the model alone with `tpulint check`"


@dataclass
class Observation:
    tally: Tally = field(default_factory=Tally)
    compiles: dict[int, Compile] = field(default_factory=dict)
    traces: dict[_Key, Trace] = field(default_factory=dict)
    failed: Trace | None = None
    """Stands for the script, if it crashed or jitted nothing."""
    printed: str = ""
    interrupted: bool = False
    passed_over: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return not (self.failed or self.tally.ending or self.tally.failed_tests)

    def targets(self) -> Iterator[tuple[Trace, int, int]]:
        """Each under a name of its own, with its calls and its compiles."""
        owners = {used: (c.site, self.compiles[used].choices) for c in self.tally.calls for used in c.compiled}
        compiles, calls = Counter(owners.values()), Counter[_Key | None]()
        for used, count in (run for site in self.tally.calls for run in site.runs):
            calls[owners.get(used)] += count
        shared, taken = Counter(site.function for site, _ in self.traces), Counter[str]()
        for key, trace in self.traces.items():
            name = trace.name if shared[trace.name] == 1 else f"{trace.name} ({self._mark(key)})"
            taken[name] += 1
            name += f" #{taken[name]}" if taken[name] > 1 else ""
            yield replace(trace, name=name), calls[key] or 1, compiles[key] or 1

    def _mark(self, key: _Key) -> str:
        site, choices = key
        siblings = [other for at, other in self.traces if at == site]
        if own := choices - frozenset.intersection(*siblings):
            return ", ".join(f"{static.name}={static.text}" for static in sorted(own))
        return site.test.rpartition("::")[2] or f"{os.path.basename(site.frames[0].path)}:{site.frames[0].line}"


def observe(job: Job, settings: Settings, on_compile: Callable[[str], None] = lambda what: None) -> Observation:
    server = Server(candidate_interpreters(settings.python, settings.root), ())
    try:
        while True:
            seen = _gather(job, server.run(job, on_compile))
            wanted = seen.failed.failure.devices if seen.failed and seen.failed.failure else None
            if not wanted or job.on_slice or wanted <= (job.devices or 0):
                seen.passed_over = tuple(f"{why}, so {server.python} was used" for why in server.passed_over)
                return seen
            # The device count is fixed once a backend starts, so more devices take a new process.
            job = replace(job, devices=wanted)
    finally:
        server.close()


def _gather(job: Job, attempt: Attempt) -> Observation:
    seen = Observation(printed=attempt.printed, interrupted=attempt.cut_short == "interrupt")
    if outcomes := outcomes_of(attempt, job):
        # The script had ended by then, and the outcomes tell what became of the compiler.
        attempt = attempt._replace(death=None, cut_short=None)
    failure = None if attempt.cut_short else attempt.death
    for event in attempt.events:
        match event:
            case Tally():
                seen.tally = event
            case Compile():
                seen.compiles[event.id] = event
            case Observed():
                seen.traces[event.site, event.choices] = event.trace
            case Trace():
                failure = event.failure
    if job.compile:
        # A script is not run twice, so its calls are compiled only for as long as its process lasts.
        answers = itertools.chain(outcomes.values(), itertools.repeat(UNREACHED if outcomes else CUT_SHORT))
        seen.traces = {key: replace(trace, compiled=next(answers)) for key, trace in seen.traces.items()}
    where = attempt.death.frames[:1] if attempt.death else ()
    if attempt.cut_short:
        ending = "at Ctrl-C" if seen.interrupted else f"after {job.timeout:g} s (--timeout)"
        seen.tally = replace(seen.tally, ending=ending, stopped_at=where[0] if where else None)
    if failure:
        failure = _explained(failure, seen)
    elif not seen.traces:
        failure = _nothing_jitted(seen.tally)
    if failure:
        seen.failed = Trace(os.path.basename(job.path), job.path, "observed", Frame(job.path, 1), failure=failure)
    return seen


def _nothing_jitted(tally: Tally) -> Failure:
    if not tally.ending:
        why = ", and tests failed" * tally.failed_tests
        return Failure(f"it called no jitted function{why}", advice=_NO_STEP)
    advice = "raise --timeout or --steps; if it restores a checkpoint first, run it from fresh weights"
    frames = (tally.stopped_at,) if tally.stopped_at else ()
    return Failure(f"it had called no jitted function when it was stopped {tally.ending}", frames, advice=advice)


def _explained(failure: Failure, seen: Observation) -> Failure:
    reason, last = failure.reason, seen.printed.strip().rpartition("\n")[2]
    if "exit" in reason and last:
        reason += f", after printing: {last[:300]}"
    if "over the network" in reason:
        advice = "pass --allow-network if the script may use it, though it would also log zeros to real dashboards"
    elif "start a process" in reason:
        advice = "pass --allow-processes if the script may start programs; tpulint cannot guard what they do"
    elif seen.tally.faked_reads:
        advice = "the script read zeros in place of results, which may be the cause: --execute computes real values"
    else:
        advice = "fix the error, or the script's arguments; -v shows what it printed"
    rest = "; what follows was not checked" if seen.traces else ""
    return replace(failure, reason=reason + rest, advice=advice)
