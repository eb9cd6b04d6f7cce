"""Finds the budgets that apply to a target's calls, and holds the calls to them."""

from collections.abc import Iterator, Sequence

from tpulint.base.errors import UsageError
from tpulint.diagnostics.budget import Budget
from tpulint.diagnostics.findings import Finding
from tpulint.rules.coverage.over_budget import RULE, excesses
from tpulint.session.analysis import AnalysedCall
from tpulint.session.judging import Judge
from tpulint.session.scripts import parse_command, path_of
from tpulint.session.settings import DeclaredCommand
from tpulint.session.target import Target


def over_budget(target: Target, calls: Sequence[AnalysedCall]) -> Iterator[Finding]:
    """Takes all the calls of a command at once, since only its step answers for time and MFU."""
    traced = [call for call in calls if call.subject]
    steps = [call for call in traced if call.role == "training"] or sorted(traced, key=_weight_in_run)[-1:]
    for call in traced:
        assert call.subject
        # A comment would hide the breach from those who read the settings.
        judge = Judge(target.settings, call.sources, "estimate", call.trace, heeds_comments=False)
        for budget in _budgets(target, call.trace.name):
            own = budget if any(call is step for step in steps) else Budget(peak_gib=budget.peak_gib)
            yield from (
                finding
                for problem in excesses(call.subject, call.summary, own)
                for finding in judge.findings([(RULE, problem)])
            )


def _weight_in_run(call: AnalysedCall) -> tuple[bool, float]:
    return call.role != "init", call.run_share


def _budgets(target: Target, name: str) -> list[Budget]:
    settings = target.settings
    if target.script:
        commands = [each for each in settings.commands if each.budget and _is_command_of(each, target)]
        found = [(each.tpu, each.budget) for each in commands]
    else:
        entries = settings.targets_in(target.path)
        # An entry with no call stands for all that the file yields by itself.
        found = [(e.tpu, e.budget) for e in entries if (e.call and e.name == name) or not (e.call or target.calls)]
    # A budget that was set for one chip says nothing of another, which `--tpu` may ask for.
    return [budget for chip, budget in found if budget and chip in (None, settings.tpu)]


def _is_command_of(declared: DeclaredCommand, target: Target) -> bool:
    """By its name, or else by its words, so that `tpulint run` holds the same command to the same budget."""
    if target.name:
        return declared.name == target.name
    try:
        script = parse_command(declared.command, str(declared.folder))
    except UsageError:
        return False
    assert target.script
    first = not script.is_module
    return (path_of(script), script.command[first:]) == (path_of(target.script), target.script.command[first:])
