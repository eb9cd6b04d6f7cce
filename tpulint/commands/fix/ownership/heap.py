"""The variables at one point of a walk, and the arrays that something outside them holds."""

import itertools
from collections.abc import Iterable

from tpulint.commands.fix.ownership.values import (
    ANY,
    NOTHING,
    Donated,
    Held,
    Made,
    Scope,
    Value,
    common,
    fresh,
    placed,
)

Variables = dict[tuple[Scope, str], Value]


def merged(branches: Iterable[Variables | None]) -> Variables | None:
    """None stands for code that is not reached."""
    reached = [each for each in branches if each is not None]
    joined = dict(reached[0]) if reached else {}
    for each in reached[1:]:
        for key, value in each.items():
            if (known := joined.get(key)) is not value:
                joined[key] = value | (known or NOTHING)
    return joined if reached else None


class Heap:
    def __init__(self) -> None:
        self.variables: Variables = {}
        self._kept: dict[Made, dict[Held, tuple[int, str]]] = {}
        """What must never be donated, with when and why it was kept."""
        self._clock = itertools.count()
        self.repeated: set[Held] = set()
        """Those of them that stand twice in one pytree."""

    def keep(self, value: Value, why: str) -> None:
        for held in value:
            if isinstance(held.origin, Made):
                self._kept.setdefault(held.origin, {}).setdefault(held, (next(self._clock), why))

    def foreign(self, why: str) -> Value:
        """A value that has another owner."""
        self.keep(value := fresh(), why)
        return value

    def why_kept(self, value: Value) -> str:
        """The earliest reason. Empty if there is none."""
        entries = ((held, self._kept.get(held.origin, {})) for held in value if isinstance(held.origin, Made))
        reasons = (reason for held, kept in entries for other, reason in kept.items() if held.overlaps(other))
        return min(reasons, default=(0, ""))[1]

    def note_repeats(self, value: Value, others: Value, where: str) -> None:
        """jax refuses to donate a buffer twice, and no trace shows that."""
        twice = common(value, others)
        self.repeated |= twice
        self.keep(twice, f"may hold one array twice, from {where}")

    def pytree(self, parts: Iterable[tuple[object, Value]], where: str) -> Value:
        """Of these parts, each under its key."""
        whole = NOTHING
        for key, part in parts:
            self.note_repeats(part, whole, where)
            whole |= placed(part, key)
        return whole

    def store(self, container: Value, value: Value, where: str) -> None:
        """As `container.append(value)` does, which every variable that holds the container then shows."""
        itself = frozenset(held for held in container if held.place[:1] in ((), (ANY,)))
        if not itself or self.why_kept(itself) or not all(isinstance(held.origin, Made) for held in itself):
            self.keep(value, f"is stored at {where}")
        for key, holder in self.variables.items():
            if common(holder, itself):
                self.note_repeats(value, holder, where)
                self.variables[key] = holder | placed(value, ANY)

    def donate(self, value: Value, where: str) -> None:
        for key, holder in self.variables.items():
            if gone := common(holder, value):
                self.variables[key] = holder - gone | {Held(Donated(where))}
