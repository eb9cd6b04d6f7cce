"""Compiles a file's targets for a TPU, once all are traced, so that a crash or a hang here loses no trace."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from tpulint.compiler import cache
from tpulint.compiler.refusals import refusal_kind
from tpulint.hardware.chips import published_chip
from tpulint.protocol.compiling import STATUS_FILE, Abandoned, Executable, Outcome, Rejection, Request
from tpulint.protocol.messages import Compiled, Compiling, Event, Trace
from tpulint.worker.compat.devices import lowering_for_installed_libtpu, type_meshes_as
from tpulint.worker.compiling import libtpu
from tpulint.worker.compiling.lowering import lower
from tpulint.worker.runtime.abstract import concretely
from tpulint.worker.runtime.frames import frames_of_error
from tpulint.worker.tracing.calls import Traced

_OPTIONS = {
    # The stack-frame tables must reach the user's lines, however deep in a library an op is.
    "jax_include_full_tracebacks_in_locations": True,
    "jax_traceback_in_locations_limit": 200,
    "jax_hlo_source_file_canonicalization_regex": None,
}
_OUR_FRAME = re.compile(r'"[^"]*/tpulint/worker/[\w/]+\.py":[\d: to]+')
"""The user's lines are part of a cache entry's key, since they are in the entry. tpulint's own do not matter."""


class CompileQueue:
    """The jaxprs to compile. It passes on the tracer's events, and queues each target that they report."""

    def __init__(self, request: Request, scratch: Path, send: Callable[[Event], None]) -> None:
        self._request, self._scratch, self._send = request, scratch, send
        self._tried: list[Traced] = []
        self._waiting: dict[str, Traced] = {}
        type_meshes_as(published_chip(request.chip))

    def keep(self, traced: Traced) -> None:
        self._tried.append(traced)

    def send(self, event: Event) -> None:
        self._send(event)
        if isinstance(event, Trace):
            if event.program and event.name not in self._request.settled:
                self._waiting[event.name] = next(t for t in self._tried if t.program.body is event.program.body)
            self._tried.clear()

    def add(self, name: str, traced: Traced) -> None:
        """Queues a call that a script made. Several can have one name."""
        self._waiting[f"{name} #{len(self._waiting) + 1}" if name in self._waiting else name] = traced

    def compile_all(self) -> None:
        for option, value in _OPTIONS.items():
            jax.config.update(option, value)
        # libtpu says there why it aborts.
        os.dup2(os.open(self._scratch / "printed", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        for name, traced in self._waiting.items():
            self._send(Compiling(name))
            with warnings.catch_warnings(action="ignore"), concretely():
                self._send(Compiled(name, self._outcome(name, traced)))

    def _outcome(self, name: str, traced: Traced) -> Outcome:
        request, version = self._request, libtpu.version()
        devices_for = functools.partial(libtpu.devices_of, request.chip, request.topology)
        try:
            devices_for(1)
        except Exception as error:
            advice = f"install the libtpu that goes with this jax: pip install 'jax[tpu]=={jax.__version__}'"
            return Outcome(Abandoned(f"libtpu {version} did not start for {request.chip}: {error}", advice), version)
        try:
            with lowering_for_installed_libtpu():
                lowered = lower(traced, devices_for)
            text = _OUR_FRAME.sub("", lowered.as_text(debug_info=True))
            inputs = text, request.chip, request.topology, *libtpu.identity()
        except Exception as error:
            return Outcome(_rejection(error), version)
        entry = cache.entry_for(request.cache, *inputs) if request.cache else None
        if entry and (stored := cache.load(entry)):
            return Outcome(stored, version, cached=True)
        (self._scratch / STATUS_FILE).write_text(name + "\n", encoding="utf-8", errors="replace")
        result: Executable | Rejection
        try:
            result = _described(lowered.compile())
        except jax.errors.JaxRuntimeError as error:
            result = Rejection(str(error))
        except Exception as error:
            return Outcome(_rejection(error), version)
        # An error that is no refusal may pass.
        if entry and (isinstance(result, Executable) or refusal_kind(result.text)):
            cache.store(entry, result)
        return Outcome(result, version)


def _rejection(error: Exception) -> Rejection:
    # jax gives the stack at which the op was traced as the error's cause.
    frames = frames_of_error(error.__cause__) if error.__cause__ else ()
    return Rejection(f"{type(error).__name__}: {error}", frames)


def _described(compiled: Any) -> Executable:
    memory, accessed = compiled.memory_analysis(), (compiled.cost_analysis() or {}).get("bytes accessed", -1)
    return Executable(
        compiled.as_text() or "",
        memory.argument_size_in_bytes,
        memory.output_size_in_bytes,
        memory.alias_size_in_bytes,
        memory.temp_size_in_bytes,
        # A custom call can make it negative.
        int(accessed) if accessed >= 0 else None,
    )
