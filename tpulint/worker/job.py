"""Runs one job: traces a file's targets, or observes a script."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from tpulint.base.dependencies import Dependencies
from tpulint.ir.program import Frame
from tpulint.protocol.messages import Event, Failure, Guarded, GuardKind, Job, NoCompiler, Read, Remark, Started, Trace
from tpulint.source.keras_use import other_keras
from tpulint.source.survey import HOOK
from tpulint.source.text import SUBSTITUTES, Unreadable, read_source
from tpulint.worker.compiling import CompileQueue, libtpu
from tpulint.worker.compiling.estimates import answer_compiles
from tpulint.worker.discovery import discover
from tpulint.worker.guard.install import install_guard
from tpulint.worker.loading.keras_models import build_keras_abstractly
from tpulint.worker.loading.loader import ProjectLoader
from tpulint.worker.loading.scope import Unbound, scope_of
from tpulint.worker.runtime import surroundings
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.runtime.host_arrays import limit_host_arrays
from tpulint.worker.runtime.reading import Reads
from tpulint.worker.runtime.standins import USER_IMPORTS
from tpulint.worker.tracing.declared import OneLineTarget, hook_call, hook_entries
from tpulint.worker.tracing.flax_mesh import keeping_contexts, put_mesh_in_force
from tpulint.worker.tracing.tracer import CAUGHT, Tracer


def run_job(
    job: Job, scratch: Path, send: Callable[[Event | None], None], installed: Dependencies, kind: GuardKind
) -> None:
    if job.compile and (reason := libtpu.why_missing()):
        send(NoCompiler(reason))
        return
    guard = install_guard(kind, job, scratch)
    send(Guarded(kind))
    SUBSTITUTES.update(job.substitutes)
    reads = Reads(scratch, installed, job.root if kind == "namespace" else None) if job.is_kept else None
    if not job.calls and not job.has_hook and (failure := _not_for_jax(job.path)):
        whole = job.unstarted()[0]
        send(replace(whole, origin="observed" if job.script else whole.origin, failure=failure))
        return
    if job.script:
        # Only a script needs the hooks of jit's dispatch.
        from tpulint.worker.observe import run_script

        os.chdir(job.script.folder or os.curdir)
        if reads:
            reads.note_arguments(job.script.command[1:])
        run_script(job, job.script, scratch, send, guard, reads)
    to_compile = CompileQueue(job.compile, scratch, send) if job.compile else None
    surroundings.prepare(job)
    answer_compiles(job)
    hooks = (to_compile.send, to_compile.keep) if to_compile else (send, None)
    AbstractScope.open(lambda abstract: _trace_file(Tracer(job, abstract, *hooks)))
    for package in USER_IMPORTS.stood_in:
        send(Remark("stood in for", package))
    if reads:
        send(Read(reads.so_far()))
    if to_compile:
        to_compile.compile_all()


def _not_for_jax(path: str) -> Failure | None:
    try:
        other = other_keras(read_source(Path(path)).parse()) if os.path.isfile(path) else None
    except Unreadable:
        return None
    return Failure(other.reason, (Frame(path, other.line),), advice=other.advice) if other else None


def _trace_file(tracer: Tracer) -> None:
    job = tracer.job
    limit_host_arrays(tracer.abstract)
    build_keras_abstractly(tracer.abstract)
    project = ProjectLoader(tracer.abstract, job.path, Path(job.root))
    try:
        module = project.load(Path(job.path))
    except CAUGHT as error:
        for trace in job.unstarted():
            tracer.send(replace(trace, failure=describe(error)))
        return
    scope = scope_of(module)
    if scope:
        tracer = replace(tracer, assumed=put_mesh_in_force(module, scope))
    if job.calls:
        for trace in job.unstarted():
            _trace_one_line(trace, module, tracer)
    elif HOOK in vars(module) or (scope and HOOK in scope.setters):
        _trace_hook(module, tracer)
    elif scope:
        discover(scope, project, tracer)


def _lookup(module: ModuleType, name: str) -> Any:
    scope = scope_of(module)
    if scope:
        return scope.lookup(name)
    if name not in vars(module):
        raise Unbound(name)
    return vars(module)[name]


def _trace_one_line(trace: Trace, module: ModuleType, tracer: Tracer) -> None:
    tracer.send(Started(trace))
    target = OneLineTarget(trace.call or "", functools.partial(_lookup, module), tracer.abstract)
    try:
        trace = replace(trace, anchor=target.definition() or trace.anchor)
        call = target.call()
    except CAUGHT as error:
        trace = replace(trace, failure=describe(error))
    else:
        trace = replace(tracer.trace(trace, call), varying=tuple(target.varying))
    scope = scope_of(module)
    tracer.send(target.with_suggestion(trace, [*vars(module), *(scope.setters if scope else ())]))


def _trace_hook(module: ModuleType, tracer: Tracer) -> None:
    path = tracer.job.path
    whole = Trace(f"{HOOK}()", path, "declared", Frame(path, 1))
    if not tracer.start(whole):
        return
    try:
        hook = _lookup(module, HOOK)
        whole = replace(whole, anchor=definition_of(hook) or whole.anchor)
        with keeping_contexts():
            entries = hook_entries(functools.partial(hook, **dict(tracer.job.keywords)), tracer.abstract)
    except CAUGHT as error:
        tracer.send(replace(whole, failure=describe(error)))
        return
    for name, entry in entries.items():
        trace = replace(whole, name=name)
        if tracer.start(trace):
            try:
                call = hook_call(name, entry)
            except TypeError as error:
                tracer.send(replace(trace, failure=describe(error)))
            else:
                tracer.send(tracer.trace(replace(trace, anchor=definition_of(entry[0]) or whole.anchor), call))
