"""Prices every target at a git revision and in the working tree, and fails if a step got slower."""

import argparse
from pathlib import Path

from tpulint.cli import CLEAN, FINDINGS, TROUBLE, complain
from tpulint.cli.baseline import Baseline
from tpulint.cli.options import (
    add_config_arguments,
    add_selection_arguments,
    add_target_argument,
    add_tracing_arguments,
    selection_in,
    settings_in,
)
from tpulint.cli.output import add_step_summary, check_destination, progress_display, send, write_file
from tpulint.cli.streams import Commands
from tpulint.commands.diff.comparison import compare
from tpulint.commands.diff.records import Comparison
from tpulint.report import github, gitlab, sarif
from tpulint.report.diff import json, markdown, terminal, wording
from tpulint.session.config import Config
from tpulint.session.settings import OUTPUT_FORMATS, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base", default="HEAD", metavar="REV", help="the revision, or BRANCH... for the merge base (default: HEAD)")
    add("--max-slowdown", type=float, metavar="SHARE", help="for each example, that still passes (default: 0.05)")
    add_tracing_arguments(parser)
    add_target_argument(parser)
    add("--train", action="store_true", default=None, help="price the forward and the backward pass")
    add("--output-format", metavar="FORMAT", help=f"{', '.join(OUTPUT_FORMATS)} (default: full)")
    add("-o", "--output-file", metavar="FILE", help="write the report to a file")
    add("--comment", type=Path, metavar="FILE", help="also write Markdown to a file, which is empty if nothing moved")
    add("--fail-on", metavar="LEVEL", help="note, warning or error: the least that exits with 1 (default: warning)")
    add("--exit-zero", action="store_true", default=None, help="exit with 0 in spite of regressions")
    add("--baseline", metavar="FILE", help="the findings in this are not new")
    add_config_arguments(parser)
    add_selection_arguments(parser)
    add("--trace", dest="no_trace", action="store_false", default=None, help="override the setting no-trace")
    add("-v", "--verbose", action="store_true", help="list every line that changed in cost, and every target")


def run(options: argparse.Namespace) -> int:
    selection = selection_in(options, "tpulint diff")
    config = Config(settings_in(options, ("base", "comment")), options.config, options.isolated, itemise=True)
    settings = config.settings_for(selection.folder)
    check_destination("-o", settings.output_file)
    check_destination("--comment", options.comment)
    baseline = Baseline(settings, None)
    with progress_display() as progress:
        comparison = compare(selection, config, options.base, progress, baseline.applied)
    report = comparison.report
    for problem in report.problems:
        complain(problem)
    _write(comparison, settings, verbose=options.verbose)
    if options.comment:
        write_file(options.comment, markdown.as_text(comparison) if comparison.has_moved else "")
    if report.incomplete:
        return TROUBLE
    return FINDINGS if report.fails(settings.fail_on) and not settings.exit_zero else CLEAN


def _write(comparison: Comparison, settings: Settings, *, verbose: bool) -> None:
    file, report = settings.output_file, comparison.report
    match settings.output_format:
        case "json":
            send(json.as_text(comparison), file)
        case "markdown":
            send(markdown.as_text(comparison), file)
        case "concise":
            send(terminal.as_concise(comparison), file)
        case "github":
            add_step_summary(markdown.as_text(comparison))
            send(Commands(github.as_text(report, wording.closing_line(comparison))), file)
        case "gitlab":
            send(gitlab.as_text(report), file)
        case "sarif":
            send(sarif.as_text(report), file)
        case _:
            send(terminal.render(comparison, verbose=verbose), file)
