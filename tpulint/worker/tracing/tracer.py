"""Traces calls for one job, and turns whatever the user's code raises into a result."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax

from tpulint.protocol.messages import Event, Job, Started, Trace
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.frames import frames_of_error
from tpulint.worker.runtime.keras_places import placed
from tpulint.worker.tracing.calls import Builder, SetUpFailed, Traced, trace_call
from tpulint.worker.tracing.frameworks import Call, framework_of
from tpulint.worker.tracing.keras_sources import likely_places

CAUGHT = (Exception, SystemExit, KeyboardInterrupt)


@dataclass(frozen=True)
class Tracer:
    job: Job
    abstract: AbstractScope
    send: Callable[[Event], None]
    keep: Callable[[Traced], None] | None = None
    """Called with each successful trace, for the compiler."""
    assumed: tuple[str, ...] = ()
    """The assumptions that hold for every target in the file."""

    def start(self, trace: Trace) -> bool:
        """Announces a target, unless an earlier process has settled it."""
        if trace.name in self.job.skip:
            return False
        self.send(Started(trace))
        return True

    def trace(self, trace: Trace, call: Call) -> Trace:
        job = self.job
        asked = (f"{job.devices} devices, as the file asks for",) if job.devices and not job.on_slice else ()
        trace = replace(trace, assumed=asked + self.assumed or trace.assumed)
        return _attempt(trace, call, job.train, self.abstract.build, CAUGHT, job.slice_devices, self.keep)


def trace_here(trace: Trace, call: Call, *, train: bool, devices: int = 1) -> Trace:
    """Traces in the user's own process, where Ctrl-C must still interrupt."""
    filtering = jax.config.values["jax_traceback_filtering"]
    # The frames that jax hides tell which construct failed.
    jax.config.update("jax_traceback_filtering", "off")
    models = [each for each in (call.make_callee(), *call.args) if framework_of(type(each)) == "keras"]
    places = {layer: place for model in models for layer, place in likely_places(model).items()}
    try:
        with placed(places) if models else contextlib.nullcontext():
            return _attempt(trace, call, train, lambda make: make(), (Exception, SystemExit), devices)
    finally:
        jax.config.update("jax_traceback_filtering", filtering)


def _attempt(
    trace: Trace,
    call: Call,
    train: bool,
    build: Builder,
    caught: tuple[type[BaseException], ...],
    devices: int,
    keep: Callable[[Traced], None] | None = None,
) -> Trace:
    try:
        traced = trace_call(call, train=train, build=build, devices=devices)
    except SetUpFailed as error:
        return replace(trace, failure=replace(describe(error.cause), in_set_up=True))
    except caught as error:
        # A top-level statement that ran on first use is no part of the call.
        is_set_up = any(frame.function == "<module>" for frame in frames_of_error(error))
        return replace(trace, failure=describe(error, under_jit=not is_set_up))
    if keep:
        keep(traced)
    return replace(trace, program=traced.program, assumed=trace.assumed + traced.assumed)
