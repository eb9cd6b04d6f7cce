"""Writes the training command and the models that tpulint finds into pyproject.toml, for you to correct."""

import argparse
import os
import shlex
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.cli import CLEAN, TROUBLE, complain
from tpulint.cli.options import add_data_argument, add_tracing_arguments, data_in, settings_in
from tpulint.cli.output import progress_display
from tpulint.commands.init.targets import write_targets
from tpulint.session.config import Config
from tpulint.session.scripts import parse_command
from tpulint.session.session import Selection, Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser)
    parser.add_argument("--command", action="append", help="declare this command, in place of the README's")
    add_data_argument(parser)


def run(options: argparse.Namespace) -> int:
    config = Config(settings_in(options) | {"no-trace": False, "train": False, "compile": False})
    selection = Selection(options.paths or ["."])
    root = config.settings_for(selection.folder).root
    # The settings' paths and commands start from their own folder.
    chip = os.path.relpath(options.tpu, root) if os.path.isfile(options.tpu or "") else options.tpu
    change = f"cd {shlex.quote(os.path.relpath(Path.cwd(), root))} && " * (root != Path.cwd())
    for command in options.command or ():
        parse_command(command)
    given = [change + command.strip() for command in options.command or ()]
    more = {key: value for key, value in {"tpu": chip, "data": data_in(options)}.items() if value}
    with progress_display() as progress, Session(config, progress) as session:
        outcome = write_targets(session, selection, given, more)
    for problem in outcome.problems:
        complain(problem)
    written = [entry for entry in outcome.entries if not entry.is_draft]
    for proposal, fault in outcome.commands:
        outcome_in_words = f"did not reach a step: {fault}" if fault else "reached its step"
        print(printable(f"{proposal.found_in or '--command'}: `{proposal.command}` {outcome_in_words}"))
    for entry in written:
        print(
            printable(f"{entry.path}: {entry.target.call if entry.target else 'its models, as the code builds them'}")
        )
    file = printable(display_path(outcome.file))
    working = sum(not each.fault for each in outcome.commands)
    if total := len(outcome.entries) + len(outcome.commands):
        drafts = total - len(written) - working
        print(f"Wrote {plural(total - drafts, 'target')} to {file}{f', and {drafts} more as comments' * bool(drafts)}.")
    else:
        print(f"Found no new target, so {file} is unchanged.")
    if any(entry.target for entry in written):
        print("Correct the guessed sizes: from now on they count as declared.")
    for text in () if working else outcome.not_applied:
        print(printable(f"Not applied: {text}"))
    if outcome.not_applied and not working:
        print('To keep such a command, add a [[tool.tpulint.targets]] table with command = "...".')
    return TROUBLE if outcome.problems else CLEAN
