"""From paths to a plan of edits."""

from collections.abc import Iterator

from tpulint.base.paths import display_path
from tpulint.commands.fix.draft import Draft
from tpulint.commands.fix.plan import FixPlan
from tpulint.commands.fix.trials import TrialResult, Trials
from tpulint.session.session import Selection, Session
from tpulint.session.target import Target
from tpulint.session.tracing import NOTHING_FOUND
from tpulint.source.text import Unreadable, read_source

USUAL_TRIALS = 16


def plan_fixes(session: Session, selection: Selection) -> tuple[FixPlan, list[str]]:
    """With what could not be looked at."""
    draft, targets = Draft(), session.targets(selection)
    problems, wanted = list(session.problems), []
    for target in targets:
        shown = display_path(target.path)
        try:
            if not target.path.is_dir():
                read_source(target.path).parse()
                draft.read(str(target.path))
        except Unreadable as error:
            problems.append(f"{shown}:{error.line}: {error}")
            continue
        if target.settings.no_trace:
            problems.append(f"a fix is proved by running {shown}, but its settings say no-trace.")
        else:
            wanted.append(target)
    trials = Trials(session, wanted)
    (first,) = trials.run([draft])
    plan = FixPlan(trials, list(dict.fromkeys(target.path for target in targets if target.is_file)), first)
    plan.make()
    return plan, list(dict.fromkeys([*problems, *_untraced(first, wanted)]))


def _untraced(first: TrialResult, targets: list[Target]) -> Iterator[str]:
    """What was named or declared, and could not be looked at."""
    for (target, name), linted in first.targets.items():
        trace, shown = linted.call.trace, display_path(target.path)
        if trace.failure and (target.named or trace.origin == "declared"):
            yield f"could not trace {name} in {shown}: {trace.failure.reason}. `tpulint check` shows the way out."
    traced = {target for target, _ in first.targets}
    for target in targets:
        if target.named and target not in traced:
            yield f"nothing to fix in {display_path(target.path)}: {NOTHING_FOUND}. Name a call with --target."
