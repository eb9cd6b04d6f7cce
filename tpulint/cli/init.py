"""Writes the targets that tpulint finds into pyproject.toml, for you to correct."""

import argparse

from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.cli import CLEAN, TROUBLE, complain
from tpulint.cli.options import add_tracing_arguments, settings_in
from tpulint.cli.output import progress_display
from tpulint.commands.init import write_targets
from tpulint.session.config import Config
from tpulint.session.session import Selection, Session

add_arguments = add_tracing_arguments


def run(options: argparse.Namespace) -> int:
    config = Config(settings_in(options) | {"no-trace": False, "train": False, "compile": False})
    with progress_display() as progress, Session(config, progress) as session:
        outcome = write_targets(session, Selection(options.paths or ["."]))
    for problem in outcome.problems:
        complain(problem)
    written = [entry for entry in outcome.entries if not entry.is_draft]
    for entry in written:
        print(
            printable(f"{entry.path}: {entry.target.call if entry.target else 'its models, as the code builds them'}")
        )
    file = printable(display_path(outcome.file))
    if outcome.entries:
        drafts = len(outcome.entries) - len(written)
        print(f"Wrote {plural(len(written), 'target')} to {file}{f', and {drafts} more as comments' * bool(drafts)}.")
    else:
        print(f"Found no new target, so {file} is unchanged.")
    if any(entry.target for entry in written):
        print("Correct the guessed sizes: from now on they count as declared.")
    for text in outcome.not_applied:
        print(printable(f"Not applied: {text}"))
    if outcome.not_applied:
        print('To keep such a command, add a [[tool.tpulint.targets]] table with command = "...".')
    return TROUBLE if outcome.problems else CLEAN
