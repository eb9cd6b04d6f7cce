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
    for target in outcome.written:
        print(printable(f"{target.path}: {target.call}"))
    file = printable(display_path(outcome.file))
    if outcome.written or outcome.drafts:
        drafts = f", and {len(outcome.drafts)} more as comments" if outcome.drafts else ""
        print(f"Wrote {plural(len(outcome.written), 'target')} to {file}{drafts}.")
    else:
        print(f"Found no new target, so {file} is unchanged.")
    if any(target.guessed for target in outcome.written):
        print("Correct the guessed sizes: from now on they count as declared.")
    return TROUBLE if outcome.problems else CLEAN
