"""Declares the project's training command, the files in which discovery found models, and the calls that it guessed."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tpulint.commands.init.commands import Tried, fault_of, try_commands
from tpulint.commands.init.proposals import Proposal, proposals
from tpulint.commands.init.settings_file import SettingsFile, Table
from tpulint.diagnostics.findings import TargetSummary
from tpulint.protocol.notation import is_complete
from tpulint.session.declared import declared_commands
from tpulint.session.session import Selection, Session
from tpulint.session.settings import Settings


class Entry(NamedTuple):
    path: str
    target: TargetSummary | None = None
    """The call that it spells out. With none, the file's models are discovered anew on every run."""
    is_draft: bool = False
    """Written as a comment, for the user to complete."""


class Outcome(NamedTuple):
    file: Path
    commands: list[Tried]
    entries: list[Entry]
    problems: tuple[str, ...]
    not_applied: list[str]


def write_targets(session: Session, selection: Selection, given: Sequence[str], more: dict[str, str]) -> Outcome:
    """The commands that are `given` take the place of those proposed. `more` has a command's other keys."""
    settings = session.config.settings_for(selection.folder)
    file = SettingsFile(settings.root / "pyproject.toml")
    files = [target for target in session.targets(selection) if target.is_file]
    report, data = session.lint(files, settings), more.get("data", "")
    declared = {each.command for each in settings.commands}
    new = (Proposal(command) for command in dict.fromkeys(given) if command not in declared)
    tried = [Tried(proposal, fault_of(session, settings, proposal, data)) for proposal in new]
    paths = [Path(os.path.abspath(path)) for path in selection.paths]
    if not given and not declared_commands(selection.paths, session.config, [], every=False):
        found = proposals(settings.root, paths, [target.path for target in files])
        tried = try_commands(session, settings, [each for each in found if each.command not in declared], data)
    commands = [each for each in tried if not (each.fault and file.has_draft("command", each.proposal.command))]
    by_file: dict[str, list[TargetSummary]] = {}
    for target in report.targets:
        if target.origin == "discovered" and target.call and not settings.targets_in(Path(target.path)):
            by_file.setdefault(target.path, []).append(target)
    # A call that holds a size from the code would go on passing after that size has changed.
    guesses = [target for found in by_file.values() for target in found if target.guessed and not target.found]
    verified = _trace_as_declared(guesses, session, settings)
    # A command that reaches its step checks the models with their real arguments.
    is_run = any(not each.fault for each in tried)
    entries = [
        entry
        for path, models in by_file.items()
        for entry in _entries(path, models, verified)
        if not (is_run and entry.target and entry.target.status == "failed")
        and not (entry.is_draft and entry.target and file.has_draft("call", entry.target.call or ""))
    ]
    tables = [_table_of_command(each, more) for each in commands] + [_table_of(each, settings.root) for each in entries]
    if tables:
        file.add(tables)
    not_applied = dict.fromkeys(remark.text for remark in report.remarks if remark.kind == "not applied")
    return Outcome(file.path, commands, entries, report.problems, list(not_applied))


def _entries(path: str, found: list[TargetSummary], verified: list[TargetSummary]) -> Iterator[Entry]:
    if any(target.status == "traced" and target not in verified for target in found):
        yield Entry(path)
    for target in found:
        if target.guessed or target.status == "failed":
            yield Entry(path, target, is_draft=target not in verified)


def _trace_as_declared(found: list[TargetSummary], session: Session, settings: Settings) -> list[TargetSummary]:
    """Those whose one-line form gives the same work as the call that was found."""
    candidates = [target for target in found if target.status == "traced" and is_complete(target.call or "")]
    calls: dict[Path, list[str]] = {}
    for target in candidates:
        calls.setdefault(Path(os.path.abspath(target.path)), []).append(target.call or "")
    report = session.lint(session.targets(Selection(list(map(str, calls)), calls)), settings)
    flops = {(target.path, target.call): target.matmul_flops for target in report.targets}
    return [target for target in candidates if flops.get((target.path, target.call)) == target.matmul_flops]


def _table_of(entry: Entry, root: Path) -> Table:
    fields, notes = {"file": Path(os.path.relpath(entry.path, root)).as_posix()}, []
    if target := entry.target:
        fields |= {"name": target.name, "call": target.call or ""}
        notes += [f"Guessed, so check: {'; '.join(target.guessed)}"] * bool(target.guessed)
        notes += [f"Did not trace: {target.reason}"] * bool(target.reason)
    else:
        notes.append("With no call, the file's models and their sizes are found anew on every run.")
    return Table(fields, notes, entry.is_draft)


def _table_of_command(tried: Tried, more: dict[str, str]) -> Table:
    proposal = tried.proposal
    filled = f", with stand-ins for {', '.join(proposal.filled)}" * bool(proposal.filled)
    notes = [f"From {proposal.found_in}{filled}."] * bool(proposal.found_in)
    notes += [f"Did not reach a step: {tried.fault}"] * bool(tried.fault)
    return Table({"command": proposal.command} | more, notes, is_draft=bool(tried.fault))
