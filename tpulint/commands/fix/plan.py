"""Makes edits in memory, round after round, until a lint of the result offers no more."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.edits import Uneditable
from tpulint.commands.fix.mechanical import Repair, comment_repairs, is_verified, repairs
from tpulint.commands.fix.resizing import Choice, Resizing, is_cheaper, resized, resizings, try_sizes
from tpulint.commands.fix.trials import Figures, TrialResult, Trials

_MOST_ROUNDS = 24


@dataclass
class FixPlan:
    trials: Trials
    files: list[Path]
    now: TrialResult
    safe: Draft = field(default_factory=Draft)
    """With the proven edits alone."""
    repaired: list[tuple[Repair, Figures | None, Figures | None]] = field(default_factory=list)
    """Each with the figures before and after it."""
    declined: list[Repair] = field(default_factory=list)
    resizings: list[Resizing] = field(default_factory=list)
    _has_doubts: bool = False

    def make(self) -> None:
        self.repair_all(with_doubts=False)
        self.safe = self.now.draft
        if self._has_doubts:
            self.repair_all(with_doubts=True)
        for _ in range(_MOST_ROUNDS):
            if not self._resize():
                break

    def repair_all(self, *, with_doubts: bool) -> None:
        finders: list[Callable[[], Iterable[Repair]]] = [
            lambda: repairs(self.now),
            lambda: comment_repairs(self.now, self.trials, self.files),
        ]
        for find in finders:
            for _ in range(_MOST_ROUNDS):
                refused = {repair.identity for repair in self.declined}
                # Where several targets call for one edit, a doubt from any of them holds.
                found = {repair.identity: repair for repair in sorted(find(), key=lambda repair: bool(repair.doubt))}
                todo = [repair for key, repair in found.items() if key not in refused]
                self._has_doubts |= any(repair.doubt for repair in todo)
                if with_doubts:
                    todo = [repair._replace(doubt=repair.doubt or "it follows from an unsafe edit") for repair in todo]
                if not self.repair([repair for repair in todo if with_doubts or not repair.doubt]):
                    break

    def repair(self, todo: list[Repair]) -> bool:
        """All at once if that works, and otherwise the first that does. Returns whether any was made."""
        self.declined += [repair for repair in todo if not repair.edits]
        todo = [repair for repair in todo if repair.edits]
        for batch in [todo] * (len(todo) > 1) + [[repair] for repair in todo]:
            try:
                edits = list(dict.fromkeys(edit for repair in batch for edit in repair.edits))
                (after,) = self.trials.run([self.now.draft.edited(edits, batch[0].root)])
                fault = (
                    "" if all(is_verified(repair, self.now, after) for repair in batch) else "a new trace refutes it"
                )
            except Uneditable as error:
                fault = str(error)
            if not fault:
                for repair in batch:
                    was, now = (each.targets[repair.key].figures if repair.key else None for each in (self.now, after))
                    self.repaired.append((repair, was, now))
                self.now = after
                return True
            if len(batch) == 1:
                self.declined.append(batch[0]._replace(what=f"did not {batch[0].what}, since {fault}"))
        return False

    def _resize(self) -> bool:
        settled = {_identity(resizing) for resizing in self.resizings}
        todo = [resizing for resizing in resizings(self.now) if _identity(resizing) not in settled]
        try_sizes(todo, self.now, self.trials)
        chosen = [(resizing, resizing.chosen) for resizing in todo if resizing.chosen]
        if not chosen:
            self.resizings += todo
            return False
        draft = self.now.draft
        try:
            # From the end, so that an edit does not move the places of those still to be made.
            for resizing, choice in sorted(chosen, key=lambda each: each[1].candidate.edits[0].place, reverse=True):
                draft = resized(draft, resizing, choice.candidate)
            (after,) = self.trials.run([draft])
            is_sound = not after.broke(self.now)
            is_sound = is_sound and all(is_cheaper(after.targets[each.key].figures, each.before) for each, _ in chosen)
        except Uneditable:
            is_sound = False
        if is_sound:
            self.now = after
        else:
            # They do not go together, or one breaks another file. The costliest is tried alone, and the rest later.
            (resizing, choice), todo = chosen[0], [chosen[0][0]]
            (after,) = self.trials.run([choice.draft or draft])
            if fault := after.broke(self.now):
                resizing.choices[resizing.choices.index(choice)] = Choice(choice.candidate, fault=fault)
                resizing.chosen = None
            else:
                self.now = after
        self.resizings += todo
        return True


def _identity(resizing: Resizing) -> tuple[object, ...]:
    return resizing.origin.size, resizing.origin.name, *(place[:2] for place in resizing.origin.places)
