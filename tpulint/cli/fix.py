"""Shows edits that a new trace has proved, as a diff. It changes nothing without --write."""

import argparse

from rich.console import Console
from rich.text import Text

from tpulint.base.paths import display_path
from tpulint.base.units import plural
from tpulint.cli import CLEAN, TROUBLE, complain
from tpulint.cli.options import (
    add_config_arguments,
    add_selection_arguments,
    add_target_argument,
    add_tracing_arguments,
    selection_in,
    settings_in,
)
from tpulint.cli.output import progress_display
from tpulint.commands.fix.plan import FixPlan
from tpulint.commands.fix.planning import USUAL_TRIALS, plan_fixes
from tpulint.report.fixes import render
from tpulint.session.config import Config
from tpulint.session.session import Session

_CAUTION = "A resize changes the model: its checkpoints will no longer load, and it must be trained again."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser)
    add_target_argument(parser)
    add_config_arguments(parser)
    add_selection_arguments(parser)
    add = parser.add_argument
    add("--train", action="store_true", default=None, help="price the forward and the backward pass")
    add("--write", action="store_true", help="apply the mechanical edits")
    add("--unsafe", action="store_true", help="with --write, apply the resizes and the unproven edits too")


def run(options: argparse.Namespace) -> int:
    selection = selection_in(options, "tpulint fix")
    config = Config(settings_in(options, ("write", "unsafe")), options.config, bool(options.isolated))
    config.settings_for(selection.folder)
    with (
        progress_display("Trying edits (trace {number})") as progress,
        Session(config, progress, repeats=USUAL_TRIALS) as session,
    ):
        plan, problems = plan_fixes(session, selection)
    console = Console(soft_wrap=True)
    for line in render(plan):
        console.print(line)
    for problem in problems:
        complain(problem)
    if options.write:
        (plan.now.draft if options.unsafe else plan.safe).write()
    if plan.now.targets or not problems:
        console.print(Text(_closing(plan, options), "bold"))
    return TROUBLE if problems else CLEAN


def _closing(plan: FixPlan, options: argparse.Namespace) -> str:
    chosen = [resizing for resizing in plan.resizings if resizing.chosen]
    unproven = sum(bool(repair.doubt) for repair, _, _ in plan.repaired)
    resizes, repairs = sum(bool(resizing.spans) for resizing in chosen), len(plan.repaired) - unproven
    lines = [_CAUTION] * bool(chosen)
    if options.write and (written := (plan.now.draft if options.unsafe else plan.safe).changed):
        count = repairs + (resizes + unproven) * options.unsafe
        lines.append(f"Wrote {plural(count, 'edit')} to {', '.join(map(display_path, written))}.")
    elif repairs:
        lines.append(f"--write applies {plural(repairs, 'mechanical edit')}.")
    unsafe = [plural(count, noun) for count, noun in ((unproven, "unproven edit"), (resizes, "resize")) if count]
    if unsafe and not (options.write and options.unsafe):
        lines.append(f"--write --unsafe applies {' and '.join(unsafe)}{' too' * bool(repairs)}.")
    traced = sum(bool(linted.call.subject) for linted in plan.now.targets.values())
    left = {(f.code, f.span) for linted in plan.now.targets.values() for f in linted.findings if f.severity != "note"}
    rest = f" {plural(len(left), 'warning')} {'has' if len(left) == 1 else 'have'} no edit: see `tpulint check`."
    return "\n".join(lines) or f"Nothing to fix in {plural(traced, 'traced model')}.{rest * bool(left)}"
