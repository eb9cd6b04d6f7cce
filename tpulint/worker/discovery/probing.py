"""Searches a sketch's options by tracing them. Each shape error suggests the next sizes to try."""

import contextlib
import heapq
import itertools
import math
import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax

from tpulint.ir.program import Program
from tpulint.protocol.messages import Failure, Trace
from tpulint.worker.discovery.constructors import settings_of
from tpulint.worker.discovery.sizes import BATCH, GUESS, settle
from tpulint.worker.discovery.sketch import KERAS_MODEL, NOWHERE, Bindings, Choice, Option, Sketch, Slot, neighbours
from tpulint.worker.loading.keras_models import policy_kept, policy_set_to
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.failures import describe
from tpulint.worker.runtime.surroundings import restore_settings
from tpulint.worker.tracing.declared import OneLineTarget
from tpulint.worker.tracing.frameworks import framework_of
from tpulint.worker.tracing.tracer import CAUGHT, Tracer

MOST_SECONDS = 20
_MOST_TRIES, _MOST_BUILDS = 48, 8
_FROM_ERROR = "what its layers need"
_FROM_ANY_ARRAY = ("mask", "nonzero", "unique", "bincount")
_HOPELESS = re.compile(r"ModuleNotFoundError|ImportError|Refused|the code called exit|AttributeError: module ")
_REFUSES_SIZES = re.compile(r"^AssertionError|divisible|multiple of")
"""The model's own check. If the project's sizes fail it, a guess that passes would be another model."""
_UNFILLED = re.compile(r"\bNone|^AttributeError")
"""A setting that the script fills in as it runs, such as the size of a vocabulary. A guess for it is no surprise."""


def in_place_of(trace: Trace, what: str, failure: Failure) -> Trace:
    if _UNFILLED.search(failure.reason):
        return trace
    reason = textwrap.shorten(failure.reason, 100, placeholder="...")
    return replace(trace, assumed=(f"this may be another model, since {what} did not trace ({reason})", *trace.assumed))


class Prober:
    def __init__(self, home: Scope, bindings: Bindings, tracer: Tracer) -> None:
        self._home, self._bindings, self._tracer = home, bindings, tracer
        self._built: dict[str, Any] = {}
        self._deadline = 0.0
        self._settings: dict[str, Any] | None = None

    def hold_settings(self) -> None:
        """From now on, only a model's own code changes jax's settings, and not the code that is read for its sizes."""
        self._settings = dict(jax.config.values)

    def start_clock(self) -> None:
        self._deadline = time.monotonic() + min(MOST_SECONDS, self._tracer.job.timeout / 2)
        self._built.clear()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def _lookup(self, name: str) -> Any:
        return self._bindings.values[name] if name in self._bindings.values else self._home.lookup(name)

    def _trace(self, blank: Trace, code: str) -> Trace:
        restore_settings(self._settings or {})
        try:
            call = OneLineTarget(code, self._lookup, self._tracer.abstract).call(self._built)
        except CAUGHT as error:
            return replace(blank, failure=describe(error))
        else:
            return self._tracer.trace(blank, call)
        finally:
            if self._settings:
                self.hold_settings()

    def _hints(self, built: str) -> dict[str, Any]:
        """The model's own settings. Sizes that were guessed are left out, so that they stay guesses."""
        written = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", self._bindings.shown(built))}
        keras = {}
        with contextlib.suppress(*CAUGHT):
            target = OneLineTarget(f"{settle(built)}()", self._lookup, self._tracer.abstract)
            model = self._tracer.abstract.build(target.call(self._built).make_callee)
            written |= settings_of(getattr(model, "__self__", model))
            keras = {KERAS_MODEL: (model, built)} if framework_of(type(model)) == "keras" else {}
        guessed = {guess[1] for guess in GUESS.finditer(built)}
        return keras | {name: size for name, size in written.items() if type(size) is int and str(size) not in guessed}

    def probe(self, sketch: Sketch, name: str) -> Trace:
        """The first try that traces, or else the one that got furthest."""
        blank = Trace(name, self._home.path, "discovered", sketch.anchor)
        constructor = sketch.constructor or ()
        first = tuple(slot.options[0] for slot in constructor)
        best: Trace | None = None
        refusal: Failure | None = None
        for choice in list(dict.fromkeys([first, *neighbours(constructor, first)]))[:_MOST_BUILDS]:
            dropped = [(slot, old) for slot, old, new in zip(constructor, first, choice) if old != new and old.source]
            if dropped and refusal and _REFUSES_SIZES.search(refusal.reason):
                continue
            with policy_kept(), policy_set_to(sketch.policy):
                trace = self._probe_inputs(sketch, blank, choice)
            refusal = refusal or trace.failure
            if dropped and refusal and trace.program:
                slot, old = dropped[0]
                trace = in_place_of(trace, f"{self._bindings.shown(slot.written(old))} from {old.source}", refusal)
            best = trace if not best or trace.program or _progress(trace) > _progress(best) else best
            if not trace.failure or trace.failure.dynamic or _HOPELESS.match(trace.failure.reason) or self.out_of_time:
                break
        assert best
        return best

    def _probe_inputs(self, sketch: Sketch, blank: Trace, construction: Choice) -> Trace:
        built = sketch.built(construction)
        slots = sketch.inputs(self._hints(built))
        order = itertools.count()
        first = tuple(slot.options[0] for slot in slots)
        pending: list[tuple[tuple[float, ...], int, Choice]] = [((), next(order), first)]
        seen, best, tries = {_codes(first)}, None, 0
        while pending and tries < _MOST_TRIES and not (best and self.out_of_time):
            choice = heapq.heappop(pending)[2]
            code = sketch.written(built, slots, choice)
            if lacking := [slot.name for slot, option in zip(slots, choice) if option.source == NOWHERE]:
                failure = Failure(f"nothing that tpulint could follow shows what to pass as {', '.join(lacking)}")
                return replace(blank, call=self._bindings.shown(code), failure=failure)
            attempt = replace(blank, call=self._bindings.shown(code))
            self._tracer.start(attempt)
            trace = self._trace(attempt, settle(code))
            trace = self._with_provenance(trace, sketch, [*(sketch.constructor or ()), *slots], construction + choice)
            if not trace.failure:
                return replace(trace, rival=self._rival(blank, code, trace.program))
            # An array that was guessed for a flag or a count stops a trace just as data would.
            arrays = sum("«" in option.code and "[" in option.code for option in choice)
            doubtful = trace.failure.dynamic not in _FROM_ANY_ARRAY and arrays > 1
            if trace.failure.dynamic and (doubtful or not sketch.compiled):
                trace = replace(trace, failure=replace(trace.failure, dynamic=None))
            if trace.guessed and trace.failure:
                trace = replace(trace, failure=replace(trace.failure, uneven=None))
            assert trace.failure
            best = trace if not best or _progress(trace) > _progress(best) else best
            tries += 1
            if trace.failure.is_explained or _HOPELESS.match(trace.failure.reason) or trace.failure.in_set_up:
                return trace
            # The further a try got, the sooner its variations come.
            priority = (*(-step for step in _progress(trace)), math.inf)
            repairs = _repairs(choice, trace.failure.reason, built)
            for rank, others in enumerate((repairs, _together(slots, choice), neighbours(slots, choice))):
                for other in others:
                    if _codes(other) not in seen:
                        seen.add(_codes(other))
                        heapq.heappush(pending, ((*priority, min(rank, 1)), next(order), other))
        assert best
        return best

    def _with_provenance(self, trace: Trace, sketch: Sketch, slots: Sequence[Slot], choice: Choice) -> Trace:
        guessed = []
        found: dict[str, list[str]] = {sketch.source: ["the call"]} if sketch.source else {}
        for slot, option in zip(slots, choice):
            if guesses := [guess[1] for guess in GUESS.finditer(option.code)]:
                shown = self._bindings.shown(option.code)
                whole = GUESS.fullmatch(option.code) or not re.search(r"\b\d", GUESS.sub("", option.code))
                guessed.append(f"{slot.name}={shown}" if whole else f"{', '.join(guesses)} in {slot.name}={shown}")
            if option.source:
                found.setdefault(option.source, []).append(slot.name)
        sources = tuple(f"{', '.join(names)} from {source}" for source, names in found.items())
        return replace(trace, guessed=tuple(guessed), found=sources)

    def _rival(self, blank: Trace, code: str, program: Program | None) -> Program | None:
        """A second trace, with as many guessed sizes changed as the model allows, to show what depends on them."""
        guesses = list(dict.fromkeys(guess[0] for guess in GUESS.finditer(code) if guess[1] != guess[2]))
        tries = [guesses, *([other for other in guesses if other != kept] for kept in guesses), [BATCH]]
        for varied in dict.fromkeys(tuple(varied) for varied in tries if set(varied) & set(guesses)):
            if rival := self._trace(blank, settle(code, varied)).program:
                return rival
        return None if guesses else program


def _codes(choice: Choice) -> tuple[str, ...]:
    return tuple(settle(option.code) for option in choice)


def _progress(trace: Trace) -> tuple[int, ...]:
    """Lines from the outermost frame in, which mostly rise as a call goes on."""
    if not trace.failure or trace.failure.in_set_up:
        return ()
    return tuple(frame.line for frame in reversed(trace.failure.frames))


def _together(slots: Sequence[Slot], choice: Choice) -> Iterator[Choice]:
    """Arguments that are alike, such as a source and a target, change as one."""
    for slot, option in zip(slots, choice):
        if sum(other.code == option.code for other in choice) > 1:
            for new in slot.options:
                yield tuple(new if o.code == option.code and new in s.options else o for s, o in zip(slots, choice))


def _repairs(choice: Choice, reason: str, built: str) -> Iterator[Choice]:
    """Choices in which a guessed size becomes one that the error message mentions, or implies."""
    numbers = list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.])\d+(?![\w.])", reason)))[:10]
    codes = " ".join(option.code for option in choice)
    linked = {guess[1]: guess[0] for guess in GUESS.finditer(BATCH + built)}
    guesses = {g[0]: int(g[1]) for g in GUESS.finditer(codes) if g[1].isdigit() and g[0] != BATCH}
    own = {*guesses.values(), int(settle(BATCH))}
    ratios = [wanted / got for got, wanted in itertools.permutations(filter(None, numbers), 2)]
    direct, scaled = [], []
    for guess, size in guesses.items():
        if size in numbers:
            # Channels are few, and a length of 1 would only broadcast the error away.
            plausible = range(1, 17) if size <= 4 else range(2, 2**31)
            direct += [(guess, wanted) for wanted in numbers if wanted != size and wanted in plausible]
        # A flattened image is too long or too short by the square of its side's error.
        power = 0.5 if f"{guess}, {guess}" in codes else 1
        sizes = (size * ratio**power for ratio in ratios)
        scaled += [
            (guess, round(new)) for new in sizes if abs(new - round(new)) < 1e-6 and 4 < min(size, new) <= new <= 4096
        ]
    direct.sort(key=lambda change: change[1] in own)
    for guess, size in direct[:5] + scaled[:3]:
        new = linked.get(str(size), str(size))
        yield tuple(
            Option(o.code.replace(guess, new), o.source or _FROM_ERROR) if guess in o.code else o for o in choice
        )
