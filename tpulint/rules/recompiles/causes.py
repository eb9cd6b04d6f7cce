"""Explains each compile after a site's first: what differs from the nearest call that had been compiled."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from tpulint.protocol.observations import Argument, Calls, Compile
from tpulint.rules.base import Run

Kind = Literal["choice", "structure", "shape", "dtype", "weak type", "placement", "object", "static", "function", "key"]
# When several things change at once, the first of these is the cause, and the others usually follow from it.
_PRIORITY: tuple[Kind, ...] = ("choice", "structure", "shape", "object", "static", "dtype", "weak type", "placement")
_MOST_COMPARED = 64
_ABSENT = "absent"


class Change(NamedTuple):
    kind: Kind
    name: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.name}: {self.before} → {self.after}"


class Recompile(NamedTuple):
    call: int
    """Counts the calls at its site, from 1."""
    earlier: Compile
    compile: Compile
    changes: tuple[Change, ...]


class Recompiles(NamedTuple):
    """All that one kind of change caused at one site."""

    kind: Kind
    calls: Calls
    each: tuple[Recompile, ...]

    @property
    def compiles(self) -> list[Compile]:
        """Those that it caused, after the one that was needed."""
        return [self.each[0].earlier, *(recompile.compile for recompile in self.each)]

    @property
    def uses(self) -> Counter[int]:
        """By a compile's id, how many calls it served."""
        uses: Counter[int] = Counter()
        for used, count in self.calls.runs:
            uses[used] += count
        return uses

    @property
    def cycles(self) -> bool:
        """The script comes back to all of the compiles, so their number has stopped growing."""
        visits = Counter(used for used, _ in self.calls.runs)
        return all(visits[each.id] > 1 for each in self.compiles)


@functools.lru_cache(maxsize=1)
def recompiles_in(run: Run) -> list[Recompiles]:
    sites, compiles = run.tally.calls, run.compiles
    by_function: dict[object, list[Compile]] = defaultdict(list)
    found = []
    for calls in sites:
        # A test's function is often another test's too, and what they share is no fault of either.
        site = calls.site
        elsewhere = by_function[site.function, site.definition, site.test, site.part]
        kinds: dict[Kind, list[Recompile]] = defaultdict(list)
        for recompile in () if site.over_leaves else _at_site(calls, compiles, elsewhere):
            kinds[recompile.changes[0].kind].append(recompile)
        found += [Recompiles(kind, calls, tuple(each)) for kind, each in kinds.items()]
        elsewhere += [compiles[used] for used in sorted(calls.compiled)]
    return found


def _at_site(calls: Calls, compiles: Mapping[int, Compile], elsewhere: Sequence[Compile]) -> Iterator[Recompile]:
    seen: dict[int, Compile] = {}
    call = 1
    for used, count in calls.runs:
        now = compiles[used]
        if used in calls.compiled and used not in seen:
            earlier = list(seen.values()) or [
                old for old in elsewhere if old.id < used and old.function == now.function
            ]
            options = [Recompile(call, old, now, _changes(old, now)) for old in earlier[: -_MOST_COMPARED - 1 : -1]]
            if not seen:
                options = [
                    each for each in options if each.changes and each.changes[0].kind in ("weak type", "placement")
                ]
            if options := [each for each in options if each.changes]:
                yield min(options, key=lambda each: (each.changes[0].kind == "choice", len(each.changes)))
        seen.setdefault(used, now)
        call += count


def _changes(old: Compile, new: Compile) -> tuple[Change, ...]:
    """Only those of the kind that is the cause. None for what are simply two functions."""
    changes = [*_argument_changes(old.arguments, new.arguments), *_static_changes(old, new)]
    for kind in _PRIORITY:
        if alike := tuple(change for change in changes if change.kind == kind):
            return alike
    if old.function == new.function:
        return (Change("key", "something else in jit's cache key", "", ""),)
    same_code = old.structure == new.structure
    return (Change("function", "the function", "", ""),) if same_code else ()


def _argument_changes(old: Sequence[Argument], new: Sequence[Argument]) -> Iterator[Change]:
    before, after = ({argument.name: argument for argument in side} for side in (old, new))
    is_named = not any(name.startswith("input ") for name in (*before, *after))
    if len(old) != len(new) or (is_named and before.keys() != after.keys()):
        for name in (name for name in after | before if (name in before) != (name in after)):
            yield Change("structure", name, str(before.get(name, _ABSENT)), str(after.get(name, _ABSENT)))
        return
    for a, b in zip(old, new):
        if a.shape != b.shape:
            yield Change("shape", b.name, str(a), str(b))
        elif a.dtype != b.dtype:
            yield Change("dtype", b.name, str(a), str(b))
        elif a.weak != b.weak:
            yield Change("weak type", b.name, *(f"{'weak' if x.weak else 'strong'} {x}" for x in (a, b)))
        elif not a.placement.matches(b.placement):
            yield Change("placement", b.name, str(a.placement), str(b.placement))
        elif a.mesh != b.mesh:
            yield Change("placement", b.name, a.mesh, b.mesh)


def _static_changes(old: Compile, new: Compile) -> Iterator[Change]:
    before, after = ({static.name: static for static in side.statics} for side in (old, new))
    for name in after | before:
        a, b = before.get(name), after.get(name)
        if a != b:
            kinds = {static.kind for static in (a, b) if static}
            is_choice = kinds == {"choice"} and all(static.text != "None" or (a and b) for static in (a, b) if static)
            kind: Kind = "choice" if is_choice else "object" if a and b and kinds == {"object"} else "static"
            yield Change(kind, name, a.text if a else _ABSENT, b.text if b else _ABSENT)
