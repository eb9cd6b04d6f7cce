"""Tries the likeliest commands, since one that does not reach its step would fail every later run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.commands.init.proposals import Proposal
from tpulint.diagnostics.report import NOTHING_CHECKED
from tpulint.session.scripts import parse_command, path_of
from tpulint.session.session import Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target

_MOST_TRIED, _LONGEST_FAULT = 3, 400


class Tried(NamedTuple):
    proposal: Proposal
    fault: str = ""
    """Empty if it reached a step."""


def try_commands(session: Session, settings: Settings, proposals: Sequence[Proposal], data: str) -> list[Tried]:
    """The first that works, after the likelier ones that did not."""
    tried = []
    for proposal in proposals[:_MOST_TRIED]:
        tried.append(Tried(proposal, fault_of(session, settings, proposal, data)))
        if not tried[-1].fault:
            break
    return tried


def fault_of(session: Session, settings: Settings, proposal: Proposal, data: str) -> str:
    if proposal.unfilled:
        return f"it needs a value for {', '.join(proposal.unfilled)}"
    try:
        script = parse_command(proposal.command, "" if settings.root == Path.cwd() else os.fspath(settings.root), data)
    except UsageError as error:
        return str(error)
    # The user's choice of rules must not hide a failure.
    own = replace(settings, ignore=(), per_file_ignores=())
    report = session.lint([Target(path_of(script), own, script=script)], settings)
    if report.interrupted:
        raise KeyboardInterrupt
    faults = [
        *(target.reason for target in report.targets if target.reason),
        *(finding.message for finding in report.findings if finding.code == NOTHING_CHECKED),
        *report.problems,
    ]
    return " ".join(faults[0].split())[:_LONGEST_FAULT] if faults else ""
