"""Finds each target's counterpart at the base, through renames, moves and new sizes."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from tpulint.commands.diff.edits import Edits
from tpulint.diagnostics.findings import TargetSummary

Pair = tuple[TargetSummary | None, TargetSummary | None]
_Key = Callable[[TargetSummary], Hashable]
_LEAST_SHARED = 0.5


def pair_up(before: Sequence[TargetSummary], after: Sequence[TargetSummary], edits: Callable[[], Edits]) -> list[Pair]:
    """In the working tree's order, and then those that are gone."""
    old, new, found = dict(enumerate(before)), dict(enumerate(after)), {}

    def match(key: _Key, old_key: _Key | None = None) -> None:
        for number, target in list(new.items()):
            same = (n for n, other in old.items() if (own := key(target)) and (old_key or key)(other) == own)
            if (counterpart := next(same, None)) is not None:
                found[number] = old.pop(counterpart)
                del new[number]

    match(lambda t: (t.path, t.name, _chip(t), t.digest))
    # Where a script calls one function twice, the names have line numbers, which may have shifted onto each other.
    match(lambda t: t.digest and (t.path, _stem(t), t.declared_as, _chip(t), t.digest))
    match(lambda t: (t.path, t.name, _chip(t)))
    match(lambda t: (t.path, t.name))
    match(lambda t: t.digest and (t.digest, _chip(t), _stem(t)))
    match(lambda t: t.digest and (t.digest, _chip(t)))
    if old and new:
        moves = edits()
        for details in (_details, lambda t: t.declared_as):
            match(
                lambda t: (os.path.realpath(t.path), t.origin, _stem(t), details(t)),  # noqa: B023
                lambda t: (moves.path_now(os.path.realpath(t.path)), t.origin, _stem(t), details(t)),  # noqa: B023
            )
        for number, target in list(new.items()):
            scores = {n: _likeness(other, target, moves) for n, other in old.items()}
            if scores and scores[best := max(scores, key=scores.__getitem__)] >= _LEAST_SHARED:
                found[number] = old.pop(best)
    return [*((found.get(number), target) for number, target in enumerate(after)), *((t, None) for t in old.values())]


def _chip(target: TargetSummary) -> str:
    return target.slice or target.chip


def _stem(target: TargetSummary) -> str:
    """`Net` for `Net(300)(bf16[8])`, and `step` for `step (train.py:12) [pretrain]`."""
    return re.split(r" ?[(\[]", target.name)[0]


def _details(target: TargetSummary) -> Hashable:
    return _chip(target), target.role, target.declared_as, target.itemised and tuple(map(len, target.itemised.inputs))


def _likeness(before: TargetSummary, after: TargetSummary, edits: Edits) -> float:
    """The share of the lines that ran which still do. A layer that two models share does not make them one."""
    if not (before.itemised and after.itemised) or before.origin != after.origin:
        return 0
    if not (before.itemised.items and after.itemised.items):
        return float(edits.line_now(before.itemised.anchor) == after.itemised.anchor and after.itemised.anchor[1] > 1)
    has_same_inputs = Counter(before.itemised.inputs) == Counter(after.itemised.inputs)
    # A list of targets often has one function at several sizes, under a name for each.
    is_another = (
        before.origin == "declared" and not has_same_inputs and edits.renames.get(_stem(before)) != _stem(after)
    )
    if before.role != after.role or is_another:
        return 0
    was = {
        edits.line_now(line) or ("", -n) for n, line in enumerate({item.chain[-1] for item in before.itemised.items})
    }
    now = {item.chain[-1] for item in after.itemised.items}
    rewritten = {edit.line for edit in edits.all if not edit.is_cosmetic}
    # With every line edited, only the arguments and the kind of work still say that it is the same function.
    is_alike = has_same_inputs and bool(
        {item.operation for item in before.itemised.items if item.seconds}
        & {item.operation for item in after.itemised.items}
    )
    return len(was & now) / max(len(was), len(now)) if is_alike or (was & now) - rewritten else 0
