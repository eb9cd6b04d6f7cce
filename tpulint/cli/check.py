"""Finds what a JAX model will waste on a TPU, at the source line, without a TPU."""

import argparse
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tpulint.cli import CLEAN, FINDINGS, TROUBLE, complain
from tpulint.cli.baseline import Baseline, add_baseline_arguments
from tpulint.cli.output import check_destination, progress_display, write_report
from tpulint.engine.check import Check
from tpulint.engine.config import Config
from tpulint.engine.settings import OUTPUT_FORMATS, Settings
from tpulint.errors import UsageError
from tpulint.notation import EXAMPLE, parse_target
from tpulint.report import Report

_NOT_SETTINGS = ("paths", "target", "config", "isolated", "verbose", "pre_commit", "write_baseline")


def _commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def add_worker_arguments(parser: argparse.ArgumentParser, timeout: str, *, several_chips: bool = False) -> None:
    add = parser.add_argument
    if several_chips:
        add("--tpu", action="append", metavar="CHIPS", help="chips or chip files, such as v5e,v6e (default: v5e)")
    else:
        add("--tpu", metavar="CHIP", help="the chip to lint for, or a chip file (default: v5e)")
    add("--python", help="the project's interpreter or environment (default: the active or local one)")
    add("--timeout", type=float, metavar="SECONDS", help=f"{timeout} (default: 120)")
    add(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="also run the TPU compiler, which needs tpulint[compile] but no TPU",
    )


def add_tracing_arguments(parser: argparse.ArgumentParser, *, several_chips: bool = False) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, folders and notebooks (default: .)")
    add_worker_arguments(parser, "for loading a file, and for each trace or compile", several_chips=several_chips)
    add("--max-memory", type=float, metavar="GIB", help="for tracing one file, on Linux (default: 8)")
    add("--exclude", action="extend", type=_commas, metavar="PATTERNS", help="files and folders to leave out")


def add_target_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", action="append", metavar="CALL", help=f"a call to trace, such as '{EXAMPLE}'")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="read [tool.tpulint] from this file")
    add("--isolated", action="store_true", help="ignore every pyproject.toml")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output-format", metavar="FORMAT", help=f"{', '.join(OUTPUT_FORMATS)} (default: full)")
    add("-o", "--output-file", metavar="FILE", help="write the report to a file")
    add("--fail-on", metavar="LEVEL", help="note, warning or error: the least that exits with 1 (default: warning)")
    add("--exit-zero", action="store_true", default=None, help="exit with 0 in spite of findings")
    add("--statistics", action="store_true", default=None, help="show only how many findings each rule has")
    add_baseline_arguments(parser)
    add_config_arguments(parser)
    add_selection_arguments(parser)


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-cache", action="store_true", default=None, help="neither read nor store results")
    for option, effect in (("select", "turn on only"), ("extend-select", "also turn on"), ("ignore", "turn off")):
        add(f"--{option}", action="extend", type=_commas, metavar="CODES", help=f"{effect} these codes or prefixes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser)
    add = parser.add_argument
    add_target_argument(parser)
    add_report_arguments(parser)
    for flag, effect in {
        "--train": "lint the forward and the backward pass",
        "--no-trace": "run none of the files' code",
        "--force-exclude": "apply the exclusions to named files too",
        "--pre-commit": "treat named files as in a folder walk, and add the declared targets",
    }.items():
        add(flag, action="store_true", default=None, help=effect)
    add("-v", "--verbose", action="store_true", help="list all that was assumed, stood in for and skipped")


def settings_in(options: argparse.Namespace, others: Collection[str] = ()) -> dict[str, Any]:
    """`others` are the command's own options, which are no settings."""
    given = ((key, value) for key, value in vars(options).items() if key not in (*_NOT_SETTINGS, *others))
    return {key.replace("_", "-"): value for key, value in given if value is not None}


def exit_status(report: Report, settings: Settings) -> int:
    if report.incomplete:
        return TROUBLE
    return FINDINGS if report.fails(settings.fail_on) and not settings.exit_zero else CLEAN


def common_folder(paths: list[str]) -> Path:
    """Whose settings govern the run as a whole: its output and its exit code."""
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))


def paths_and_calls(options: argparse.Namespace, command: str = "tpulint") -> tuple[list[str], dict[Path, list[str]]]:
    """The paths to look at, and for each the calls given with --target."""
    paths, calls = options.paths or ["."], options.target or []
    for call in calls:
        parse_target(call)
    if calls and any(map(os.path.isdir, paths)):
        raise UsageError(
            f"--target needs the file that defines the model, as in: {command} model.py --target '{EXAMPLE}'"
        )
    return paths, {Path(os.path.abspath(path)): calls for path in paths}


def run(options: argparse.Namespace) -> int:
    paths, declared = paths_and_calls(options)
    config = Config(settings_in(options), options.config, bool(options.isolated))
    settings = config.settings_for(common_folder(paths))
    check_destination("-o", settings.output_file)
    baseline = Baseline(settings, options.write_baseline)
    with progress_display(enabled=sys.stderr.isatty()) as progress:
        report = Check(config, declared, bool(options.pre_commit), progress.compiling).run(paths, settings, progress)
    for problem in report.problems:
        complain(problem)
    report = baseline.applied(report)
    write_report(report, settings, verbose=options.verbose)
    return exit_status(report, settings)
