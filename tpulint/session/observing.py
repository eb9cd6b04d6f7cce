"""Has a worker run a script, and puts together what it reported."""

import itertools
import os
import re
from dataclasses import replace

from tpulint.base.paths import display_path
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Failure, Job, Observed, Trace
from tpulint.protocol.observations import OLD_FLAX, Compile, Tally
from tpulint.session.compiling import CUT_SHORT, UNREACHED, outcomes_of
from tpulint.session.observation import Observation
from tpulint.session.progress import Progress
from tpulint.session.server import Attempt, Warm
from tpulint.session.workers import TraceRequest, TraceResult, WorkerPool, read_by

_NO_NETWORK = re.compile(r"over the network|Connection refused|Network is unreachable|name resolution")
_NOT_WRITABLE = re.compile(r"Read-only file system|readonly database|Permission denied|PERMISSION_DENIED")
_NO_STEP = "jit the step with jax.jit, nnx.jit or the like; or lint the model alone with `tpulint check`"


def observe(request: TraceRequest, progress: Progress, pool: WorkerPool, warm: Warm | None = None) -> TraceResult:
    job = request.job
    progress.running(display_path(job.path))
    attempts: list[Attempt] = []
    while True:
        with pool.server_for(request._replace(job=job), warm) as server:
            attempts.append(attempt := server.run(job, progress.compiling, warm))
        seen = _gather(job, attempt)
        wanted = seen.failed.failure.devices if seen.failed and seen.failed.failure else None
        if seen.tally.retry:
            job = replace(job, script=seen.tally.retry)
            continue
        if not wanted or job.on_slice or wanted <= (job.devices or 0):
            traces = [*(trace for trace, _, _ in seen.targets()), *filter(None, [seen.failed])]
            inputs = read_by(attempts)
            read = None if server.passed_over or seen.failed else inputs
            return TraceResult(traces, [], server.why_passed_over, read, seen, attempt.guard, inputs)
        # The device count is fixed once a backend starts, so more devices take a new process.
        job = replace(job, devices=wanted)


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
    for switch in sorted(OLD_FLAX.keys() & dict(job.script.environment if job.script else ())):
        setting = f"{switch}=0, without which this Flax refuses code that was written before its version 0.12"
        seen.traces = {key: replace(each, assumed=(*each.assumed, setting)) for key, each in seen.traces.items()}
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
    if failure.advice:
        advice = failure.advice
    elif _NO_NETWORK.search(reason):
        advice = "pass --allow-network if the script may use it, though it would also log zeros to real dashboards"
    elif "start a process" in reason:
        advice = "pass --allow-processes if the script may start programs; tpulint cannot guard what they do"
    elif _NOT_WRITABLE.search(reason):
        advice = "the guard may have kept it from writing (see docs/limits.md): turn that write off for this run"
    elif seen.tally.faked_reads:
        advice = "the script read zeros in place of results, which may be the cause: --execute computes real values"
    else:
        advice = "fix the error, or the script's arguments; -v shows what it printed"
    rest = "; what follows was not checked" if seen.traces and not failure.was_passed else ""
    return replace(failure, reason=reason + rest, advice=advice)
