"""Finds what a JAX model will waste on a TPU, at the source line, without a TPU."""

import argparse
import functools
import os
import sys
from collections.abc import Callable

from tpulint.base.text import printable
from tpulint.cli import CLEAN, FINDINGS, INTERRUPTED, TROUBLE, complain
from tpulint.cli.baseline import Baseline
from tpulint.cli.options import (
    add_report_arguments,
    add_target_argument,
    add_tracing_arguments,
    selection_in,
    settings_in,
)
from tpulint.cli.output import check_destination, progress_display, write_report
from tpulint.diagnostics.report import Report
from tpulint.report import concise
from tpulint.session.commit import targets_of_commit
from tpulint.session.config import Config
from tpulint.session.files import SOURCE_SUFFIXES
from tpulint.session.progress import Progress
from tpulint.session.session import Selection, Session
from tpulint.session.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser)
    add = parser.add_argument
    add_target_argument(parser)
    add_report_arguments(parser)
    for flag, effect in {
        "--train": "lint the forward and the backward pass",
        "--no-trace": "run none of the files' code",
        "--force-exclude": "apply the exclusions to named files too",
        "--pre-commit": "take the named files for a commit's, and lint what they bear on",
    }.items():
        add(flag, action="store_true", default=None, help=effect)
    add("-w", "--watch", action="store_true", help="lint again whenever something that was read changes")
    add("-v", "--verbose", action="store_true", help="list all that was assumed, stood in for and skipped")


def run(options: argparse.Namespace) -> int:
    if (word := options.write_baseline) and (os.path.isdir(word) or word.endswith(SOURCE_SUFFIXES)):
        # In `tpulint --write-baseline src`, the word is no name for the baseline.
        options.paths, options.write_baseline = [word, *options.paths], ""
    selection = selection_in(options)._replace(in_hook=bool(options.pre_commit))
    flags = settings_in(options, ("watch",))
    if options.watch:
        from tpulint.cli.watch import watch

        watch(selection, flags, options, lint_in)
    return lint(selection, Config(flags, options.config, bool(options.isolated)), options)


def lint(selection: Selection, config: Config, options: argparse.Namespace) -> int:
    return lint_in(functools.partial(Session, config), selection, config, options)


def lint_in(
    open_session: Callable[[Progress], Session], selection: Selection, config: Config, options: argparse.Namespace
) -> int:
    """Writes the report, and gives the exit status."""
    settings = config.settings_for(selection.folder)
    check_destination("-o", settings.output_file)
    baseline = Baseline(settings, options.write_baseline)
    with progress_display() as progress, open_session(progress) as session:
        targets = targets_of_commit(session, selection) if selection.in_hook else session.targets(selection)
        report = session.lint(targets, settings)
    for problem in report.problems:
        complain(problem)
    if options.verbose and report.printed:
        print("\n".join(map(printable, report.printed.splitlines())) + "\n", file=sys.stderr)
    report = baseline.applied(report)
    status = _exit_status(report, settings)
    is_plain = settings.output_format == "full" and not (settings.output_file or settings.statistics or options.verbose)
    if selection.in_hook and status == CLEAN and is_plain:
        sys.stdout.write(concise.as_text(report, cheap_notes=False))
    else:
        write_report(report, settings, verbose=options.verbose)
    return status


def _exit_status(report: Report, settings: Settings) -> int:
    if report.interrupted or report.incomplete:
        return INTERRUPTED if report.interrupted else TROUBLE
    return FINDINGS if report.fails(settings.fail_on) and not settings.exit_zero else CLEAN
