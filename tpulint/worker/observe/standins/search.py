"""Tries shapes for the missing batches on the call that takes them, until it traces."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tpulint.worker.observe.standins import options
from tpulint.worker.observe.standins.ledger import Unknowable
from tpulint.worker.observe.standins.options import Evidence, Option
from tpulint.worker.observe.standins.pipeline import Path
from tpulint.worker.observe.standins.sources import Source
from tpulint.worker.observe.standins.tensor import Wanted

Slot = tuple[Source, Path]
Choice = dict[Slot, Option]
_MOST_TRIALS = 80
_MOST_SECONDS = 45
_NOT_OF_SHAPES = (Unknowable, ImportError, NameError, MemoryError)


class _Restructured(Exception):
    pass


@dataclass
class Search:
    evidence: Mapping[Source, Evidence]
    trial: Callable[[Choice], None]
    """It raises what the script's code does."""
    errors: list[tuple[Choice, Exception]] = field(default_factory=list)
    open_ended: Choice | None = None
    """One that traces, but would with any size in some axis."""
    _trials: int = 0
    _started: float = field(default_factory=time.monotonic)
    _main: tuple[Slot, Option] | None = None

    def run(self) -> Choice | None:
        while self._has_time():
            try:
                return self._among_inputs()
            except _Restructured:
                self.errors.clear()
        return None

    def structure(self) -> bool:
        """Only finds the keys and lengths, for a trial that picks its own shapes. Returns whether it then passes."""
        while self._has_time():
            with contextlib.suppress(_Restructured):
                return self._fails({}) is None
        return False

    def _has_time(self) -> bool:
        return self._trials < _MOST_TRIALS and time.monotonic() - self._started < _MOST_SECONDS

    def _among_inputs(self) -> Choice | None:
        slots = [(source, path) for source in self.evidence for path in source.arrays()]
        if not slots:
            return {} if self._fails({}) is None else None
        main = min(slots, key=lambda slot: options.is_companion(slot[1]))
        source, path = main
        pending = [*filter(None, [source.chosen.get(path)]), *options.for_input(path, self.evidence[source])]
        if self._main and self._main[0] == main:
            # It got as far as the new key, so those before it need no second trial.
            pending = pending[pending.index(self._main[1]) :] if self._main[1] in pending else [self._main[1], *pending]
        while pending and self._has_time():
            option = pending.pop(0)
            self._main = main, option
            others = {
                (s, p): [*filter(None, [s.chosen.get(p)]), *options.for_companion(p, self.evidence[s], option)]
                for s, p in slots
                if (s, p) != main
            }
            before = len(self.errors)
            if choice := self._among_companions(
                {main: option} | {slot: each[0] for slot, each in others.items()}, others
            ):
                if not any(each.probed for each in choice.values()):
                    return choice
                self.open_ended = choice
                # It is the right kind of array, so no later option can do better.
                return None
            pending[:0] = options.from_error(option, str(self.errors[before][1]))
        return None

    def _among_companions(self, first: Choice, others: Mapping[Slot, list[Option]]) -> Choice | None:
        """Changes one array at a time, and follows each change that leads to a new error."""
        if (error := self._fails(first)) is None:
            return first
        pending, seen = [(first, error, list(others))], {error}
        while pending:
            choice, error, slots = pending.pop(0)
            for slot in reversed(slots):
                for changed, outcome in self._changes(choice, slot, others[slot]):
                    if outcome is None:
                        return changed
                    if outcome == error:
                        # The error does not depend on this array.
                        break
                    if outcome not in seen:
                        seen.add(outcome)
                        pending.append((changed, outcome, [each for each in slots if each != slot]))
        return None

    def _changes(self, choice: Choice, slot: Slot, rest: list[Option]) -> Iterator[tuple[Choice, str | None]]:
        pending = [each for each in rest if each[:2] != choice[slot][:2]]
        while pending and self._has_time():
            option = pending.pop(0)
            outcome = self._fails(changed := choice | {slot: option})
            yield changed, outcome
            pending[:0] = options.from_error(option, outcome or "")

    def _fails(self, choice: Choice) -> str | None:
        self._trials += 1
        try:
            self.trial(choice)
        except Wanted as wanted:
            if any([source.grant(wanted) for source in self.evidence]):  # noqa: C419
                raise _Restructured from None
            self.errors.append((choice, KeyError(wanted.key)))
        except _NOT_OF_SHAPES:
            raise
        except Exception as error:
            if any(source.learn_from(error) for source in self.evidence):
                raise _Restructured from None
            self.errors.append((choice, error))
        else:
            return None
        return re.sub(r" at 0x\w+", "", str(self.errors[-1][1]))
