"""Proves the edits for one finding, apart from all others, as an editor offers them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tpulint.base.units import percent
from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.mechanical import comment_repairs, repairs
from tpulint.commands.fix.plan import FixPlan
from tpulint.commands.fix.resizing import RESIZED_CODES, is_cheaper, resizings, try_sizes
from tpulint.commands.fix.trials import Trials
from tpulint.diagnostics.findings import Finding
from tpulint.session.session import Session
from tpulint.session.target import Target


class ProvedFix(NamedTuple):
    title: str
    draft: Draft
    is_safe: bool = True
    """False if it changes the model's weights."""


def fixes_for(finding: Finding, session: Session, targets: Sequence[Target]) -> list[ProvedFix]:
    plan = _empty_plan(session, targets)
    if finding.code in RESIZED_CODES:
        return list(_resizes(finding, plan))
    found = comment_repairs(plan.now, plan.trials, plan.files) if finding.code == "TPU003" else repairs(plan.now)
    todo = [repair for repair in found if (repair.code, repair.span) == (finding.code, finding.span)]
    if not todo or any(repair.doubt for repair in todo) or not plan.repair(todo[:1]):
        return []
    return [ProvedFix(todo[0].what[0].upper() + todo[0].what[1:], plan.now.draft)]


def all_safe_fixes(session: Session, targets: Sequence[Target]) -> list[ProvedFix]:
    """What `tpulint fix --write` would write."""
    plan = _empty_plan(session, targets)
    plan.repair_all(with_doubts=False)
    return [ProvedFix("Apply every safe fix", plan.now.draft)] if plan.repaired else []


def _empty_plan(session: Session, targets: Sequence[Target]) -> FixPlan:
    trials = Trials(session, targets)
    (first,) = trials.run([Draft()])
    return FixPlan(trials, list(dict.fromkeys(target.path for target in targets if target.is_file)), first)


def _resizes(finding: Finding, plan: FixPlan) -> Iterator[ProvedFix]:
    origin, now = finding.cost.get("origin"), plan.now
    todo = [each for each in resizings(now) if each.finding.cost["origin"] == origin and not each.is_in_target]
    try_sizes(todo, now, plan.trials)
    for resizing in todo:
        for choice in sorted(resizing.choices, key=lambda choice: choice is not resizing.chosen):
            if not (choice.figures and choice.draft and is_cheaper(choice.figures, resizing.before)):
                continue
            # It has been tried only on the target in which it costs most.
            if len(plan.trials.targets) > 1 and plan.trials.run([choice.draft])[0].broke(now):
                continue
            change = (
                f"Change {resizing.origin.name or 'the size'} from {resizing.origin.size} to {choice.candidate.size}"
            )
            saved = percent(1 - choice.figures.seconds / resizing.before.seconds)
            yield ProvedFix(f"{change}: saves {saved} of the step, but checkpoints will not load", choice.draft, False)
