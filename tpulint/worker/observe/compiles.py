"""Follows jit's cache: which calls would compile, and which program stands for each site."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tpulint.ir.program import Frame, Input
from tpulint.protocol.messages import Event, Observed, Trace
from tpulint.protocol.observations import Calls, Compile, Placement, Site
from tpulint.worker.compat.compiler_options import options_of_call
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.compat.stacks import KERNEL_LAUNCHERS, PMAP_BODY, jit_in
from tpulint.worker.observe import keras_loop
from tpulint.worker.observe.arguments import describe_call, serial
from tpulint.worker.observe.callers import Callers, find_callers, given_call, is_step
from tpulint.worker.observe.placeholders import mark_of, placement_of
from tpulint.worker.runtime.frames import definition_of, is_user_file
from tpulint.worker.runtime.keras_places import runs_layers
from tpulint.worker.tracing import flatten
from tpulint.worker.tracing.calls import Traced
from tpulint.worker.tracing.pallas_call import first_kernel_name
from tpulint.worker.tracing.shardings import input_shardings
from tpulint.worker.tracing.training import is_weight_name


@dataclass
class _History:
    runs: list[list[int]] = field(default_factory=list)
    compiled: list[int] = field(default_factory=list)


class CompileTracker:
    def __init__(self, script: str, send: Callable[[Event], None], devices: int) -> None:
        self._script, self._send, self._devices = script, send, devices
        self._cache: dict[object, list[tuple[tuple[Placement, ...], Compile]]] = {}
        self._histories: dict[Site, _History] = {}
        self._largest: dict[object, int] = {}
        self._awaiting_feedback: dict[object, Trace] = {}
        self._names: dict[tuple[object, object], tuple[str, Frame | None]] = {}
        self._loops: set[Site] = set()
        self._count = 0
        self._uncalled: dict[object, tuple[Dispatch, Callers]] = {}
        self.jaxprs: dict[tuple[Site, object], Traced] = {}
        """The jaxpr of each program that was sent, in the order in which they were first sent."""

    def record(self, dispatch: Dispatch, callers: Callers) -> tuple[Site, int]:
        """The call's site, and which of the site's compiles it causes, from 1. It is 0 for a cache hit."""
        site = self._site(dispatch, callers)
        history = self._histories.setdefault(site, _History())
        placements = tuple(map(placement_of, dispatch.leaves, dispatch.shardings("in")))
        key = serial(dispatch.closed), dispatch.donated, tuple(dispatch.shardings("out"))
        entries = self._cache.setdefault(key, [])
        used = next((entry for known, entry in entries if all(map(Placement.matches, known, placements))), None)
        is_new = used is None
        if used is None:
            function, args, kwargs = given_call(dispatch, callers)
            self._count += 1
            dispatch = keras_loop.with_names(dispatch, callers.library)
            arguments, statics = describe_call(dispatch, placements, function, args, kwargs)
            used = Compile(self._count, serial(dispatch.function), _structure(dispatch.closed), arguments, statics)
            entries.append((placements, used))
            history.compiled.append(used.id)
            self._send(used)
            self._send_if_largest(site, used, dispatch, callers)
        self._note_feedback(site, used, dispatch)
        if history.runs and history.runs[-1][0] == used.id:
            history.runs[-1][1] += 1
        else:
            history.runs.append([used.id, 1])
            if _repeats_step(dispatch.closed.jaxpr):
                self._loops.add(site)
        return site, len(history.compiled) * is_new

    def note_lowered(self, dispatch: Dispatch) -> Callable[[], None]:
        """Gives the function to call if the script goes on to compile it."""
        callers = find_callers()

        def note_compiled() -> None:
            if is_step(dispatch, callers):
                self._uncalled[dispatch.source, callers.user] = dispatch, callers

        return note_compiled

    def record_uncalled(self) -> None:
        """At the run's end, a function that was compiled ahead of time and never called counts as called once."""
        called = {source for source, _ in self._names}
        for dispatch, callers in list(self._uncalled.values()):
            if dispatch.source not in called:
                self.record(dispatch, callers)

    def is_loop(self, site: Site) -> bool:
        return site in self._loops

    def tally(self) -> tuple[Calls, ...]:
        return tuple(
            Calls(site, tuple((used, count) for used, count in list(history.runs)), frozenset(history.compiled))
            for site, history in list(self._histories.items())
            if history.runs
        )

    def _site(self, dispatch: Dispatch, callers: Callers) -> Site:
        key = dispatch.source, (callers.user[0], keras_loop.model_of(callers.library))
        if key not in self._names:
            self._names[key] = _name_and_definition(dispatch, callers)
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        part = () if dispatch.function else (len(dispatch.leaves), len(dispatch.closed.out_avals))
        is_mapped = bool(callers.wrapper and "pmap" in os.path.basename(callers.wrapper.f_code.co_filename))
        return Site(*self._names[key], callers.user, test, callers.over_leaves, part, int(is_mapped))

    def _send_if_largest(self, site: Site, used: Compile, dispatch: Dispatch, callers: Callers) -> None:
        size = sum(aval.size for aval in (*dispatch.closed.in_avals, *dispatch.closed.out_avals))
        if size > self._largest.get((site, used.choices), -1):
            self._largest[site, used.choices] = size
            donated = [position for position, donates in enumerate(dispatch.donated) if donates]
            arguments = [
                Input(argument.name, is_weight_name(argument.name), isinstance(leaf, np.ndarray))
                for argument, leaf in zip(used.arguments, dispatch.leaves)
            ]
            given = zip(dispatch.shardings("in"), dispatch.leaves)
            # A result whose sharding was only guessed from its shape is left to propagation.
            values = [stated or (None if mark_of(leaf).is_unsettled else leaf) for stated, leaf in given]
            where = flatten.Placement(self._devices, values, dispatch.shardings("out"))
            with options_of_call(is_user_file, dispatch.params):
                program = flatten.to_program(
                    dispatch.closed, donated, jitted_at=site.frames, arguments=arguments, placement=where
                )
            is_keras = keras_loop.is_step(dispatch, callers.library) or runs_layers(program)
            program = program._replace(is_keras=is_keras, jitted_by=jit_in(getattr(callers.wrapper, "f_code", None)))
            trace = Trace(site.function, self._script, "observed", site.definition or site.frames[0], program)
            self._awaiting_feedback[site, used.choices] = trace
            shardings = input_shardings(program, values), tuple(dispatch.shardings("out"))
            self.jaxprs[site, used.choices] = Traced(program, (), dispatch.closed, (), *shardings)
            self._send(Observed(site, used.choices, trace))

    def _note_feedback(self, site: Site, used: Compile, dispatch: Dispatch) -> None:
        """A site's second call shows which of its arguments are the results of its first."""
        if not self._histories[site].runs or not (trace := self._awaiting_feedback.pop((site, used.choices), None)):
            return
        fed_back = {a.name for a, leaf in zip(used.arguments, dispatch.leaves) if mark_of(leaf).site == site}
        if fed_back and trace.program:
            known = trace.program.arguments.items()
            arguments = {key: a._replace(fed_back=True, on_host=False) if a.name in fed_back else a for key, a in known}
            program = trace.program._replace(arguments=arguments)
            self._send(Observed(site, used.choices, replace(trace, program=program)))


def _name_and_definition(dispatch: Dispatch, callers: Callers) -> tuple[str, Frame | None]:
    if in_keras := keras_loop.name_and_definition(dispatch, callers.library):
        return in_keras
    name, path, line = dispatch.source
    function = given_call(dispatch, callers)[0]
    owner = getattr(function, "__self__", None)
    if dispatch.is_control_flow:
        name = f"{callers.functions[0]}({getattr(function, '__name__', '...')})"
    elif name in KERNEL_LAUNCHERS:
        name = first_kernel_name(dispatch.closed.jaxpr) or name
    elif name == PMAP_BODY:
        name = getattr(function.func if isinstance(function, functools.partial) else function, "__name__", "pmap")
    elif owner is not None:
        name = f"{type(owner).__name__}.{name}"
    definition = definition_of(function) or (None if owner is None else definition_of(owner))
    return name, definition or (Frame(path, line) if path and is_user_file(path) else None)


def _structure(closed: Any) -> int:
    def digest(jaxpr: Any) -> int:
        steps = []
        for equation in jaxpr.eqns:
            inner = () if equation.primitive.name == "jit" else map(digest, jaxprs_in_params(equation.params))
            steps.append((equation.primitive.name, *inner))
        return hash(tuple(steps))

    return digest(closed.jaxpr)


def _repeats_step(jaxpr: Any) -> bool:
    """Whether the call is little else than one loop, such as an epoch under `scan`."""
    return len(jaxpr.eqns) <= 16 and any(
        equation.primitive.name in ("scan", "while")
        or (
            equation.primitive.name in ("jit", "shard_map")
            and any(map(_repeats_step, jaxprs_in_params(equation.params)))
        )
        for equation in jaxpr.eqns
    )
