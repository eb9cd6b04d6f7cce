"""Tries the good sizes for each origin, and chooses among those that build."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.edits import Uneditable
from tpulint.commands.fix.sizes import Candidate, candidates
from tpulint.commands.fix.trials import Figures, Key, Linted, TrialResult, Trials
from tpulint.diagnostics.findings import Finding
from tpulint.ir.matmul import ROLES
from tpulint.source.span import Span
from tpulint.static.origins.sizes import SizeOrigin
from tpulint.static.origins.values import is_in_file

RESIZED_CODES = ("TPU101", "TPU102")
_LEAST_SHARE = 0.01
"""Of the MXU work, that a size's padding must take for it to be tried."""
_LEAST_GAIN = 0.005


class Choice(NamedTuple):
    candidate: Candidate
    figures: Figures | None = None
    fault: str = ""
    draft: Draft | None = None


@dataclass
class Resizing:
    origin: SizeOrigin
    key: Key
    finding: Finding
    before: Figures
    spans: list[Span]
    """Of the places that are in files."""
    choices: list[Choice] = field(default_factory=list)
    chosen: Choice | None = None

    @property
    def is_in_target(self) -> bool:
        return not all(map(is_in_file, self.origin.places))

    def choose(self) -> None:
        cheaper = (choice for choice in self.choices if choice.figures and is_cheaper(choice.figures, self.before))
        self.chosen = min(cheaper, key=lambda choice: abs(choice.candidate.size - self.origin.size), default=None)


def is_cheaper(after: Figures, before: Figures) -> bool:
    """With `--compile`, the compiler must agree."""
    is_refuted = after.compiler_cycles and before.compiler_cycles and after.compiler_cycles >= before.compiler_cycles
    is_quicker = after.seconds <= before.seconds * (1 - _LEAST_GAIN)
    return is_quicker and after.padded_flops <= before.padded_flops and not is_refuted


def resizings(outcome: TrialResult) -> list[Resizing]:
    """One for each origin, in the target where it costs most."""
    found: dict[object, Resizing] = {}
    for key, linted in outcome.targets.items():
        padding = [
            finding for finding in linted.findings if finding.code in RESIZED_CODES and finding.cost["is_charged"]
        ]
        for finding in padding:
            alike = sum(each.cost["model_share"] for each in padding if each.cost["size"] == finding.cost["size"])
            origin = _origin_of(finding, linted) if alike >= _LEAST_SHARE else None
            if origin:
                spans = [outcome.sources.span(place) for place in origin.places if is_in_file(place)]
                resizing = Resizing(origin, key, finding, linted.figures, spans)
                # All the calls of a command share its arguments.
                owner = key[0] if key[0].script else key
                known = found.setdefault((*origin.places, owner if resizing.is_in_target else None), resizing)
                if _worth(finding) > _worth(known.finding):
                    known.key, known.finding, known.before = key, finding, resizing.before
    return sorted(found.values(), key=lambda resizing: _worth(resizing.finding), reverse=True)


def _worth(finding: Finding) -> tuple[float, float]:
    return finding.seconds, finding.cost["wasted_flops"]


def _origin_of(finding: Finding, linted: Linted) -> SizeOrigin | None:
    figures = finding.cost.get("origin")
    subject = linted.subject
    origins = subject.origins.all if figures else ()
    return next((origin for origin in origins if origin.figures(subject.sources, subject.launch) == figures), None)


def try_sizes(todo: list[Resizing], base: TrialResult, trials: Trials) -> None:
    """In waves: each side of each origin goes on to its next size only if the last did not build."""
    sides = [
        (resizing, candidates(resizing.origin, base.targets[resizing.key].subject.chip.mxu_width, wider=wider))
        for resizing in todo
        for wider in (False, True)
        if not resizing.origin.fixed_by
    ]
    while wave := [(resizing, rest, c) for resizing, rest in sides for c in _next(resizing, rest, base)]:
        outcomes = trials.run([choice.draft for *_, choice in wave if choice.draft], [each.key[0] for each, *_ in wave])
        sides = []
        for (resizing, rest, choice), outcome in zip(wave, outcomes):
            if fault := outcome.broke(base) or _unproved(resizing, base, outcome):
                resizing.choices.append(Choice(choice.candidate, fault=fault))
                sides.append((resizing, rest))
            else:
                resizing.choices.append(choice._replace(figures=outcome.targets[resizing.key].figures))
    for resizing in todo:
        resizing.choose()


def _next(resizing: Resizing, rest: Iterator[Candidate], base: TrialResult) -> list[Choice]:
    for candidate in rest:
        try:
            return [Choice(candidate, draft=resized(base.draft, resizing, candidate))]
        except Uneditable as error:
            resizing.choices.append(Choice(candidate, fault=str(error)))
            break
    return []


def resized(draft: Draft, resizing: Resizing, candidate: Candidate) -> Draft:
    target, name = resizing.key
    written = shlex.join(target.script.command) if target.script else dict(target.calls).get(name)
    return draft.edited(candidate.edits, target.settings.root, written)


def _unproved(resizing: Resizing, before: TrialResult, after: TrialResult) -> str | None:
    def uses(outcome: TrialResult) -> int:
        matmuls = outcome.targets[resizing.key].subject.timeline.matmuls
        sizes = (use.shape.size(role) for use in matmuls for role in ROLES)
        return sum(size == resizing.finding.cost["size"] for size in sizes)

    return "the size stays, so something else sets it" if uses(after) >= uses(before) else None
