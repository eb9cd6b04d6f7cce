"""Finds what a JAX model will waste on a TPU, at the source line, without a TPU."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from tpulint.cli import CLEAN, FINDINGS, TROUBLE, complain
from tpulint.cli.output import progress_display, write_report
from tpulint.engine.check import Check
from tpulint.engine.config import Config
from tpulint.engine.settings import OUTPUT_FORMATS
from tpulint.errors import UsageError
from tpulint.notation import EXAMPLE, parse_target

_NOT_SETTINGS = ("paths", "target", "config", "isolated", "verbose", "pre_commit")


def _commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def add_tracing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, folders and notebooks (default: .)")
    add("--tpu", metavar="CHIP", help="the chip to lint for (default: v5e)")
    add("--python", help="the project's interpreter or environment (default: the active or local one)")
    add("--timeout", type=float, metavar="SECONDS", help="for loading a file, and for each target (default: 120)")
    add("--exclude", action="extend", type=_commas, metavar="PATTERNS", help="files and folders to leave out")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser)
    add = parser.add_argument
    add("--target", action="append", metavar="CALL", help=f"a call to trace, such as '{EXAMPLE}'")
    add("--output-format", metavar="FORMAT", help=f"{', '.join(OUTPUT_FORMATS)} (default: full)")
    add("-o", "--output-file", metavar="FILE", help="write the report to a file")
    add("--fail-on", metavar="LEVEL", help="note, warning or error: the least that exits with 1 (default: warning)")
    add("--config", type=Path, metavar="FILE", help="read [tool.tpulint] from this file")
    for option, effect in (("select", "turn on only"), ("extend-select", "also turn on"), ("ignore", "turn off")):
        add(f"--{option}", action="extend", type=_commas, metavar="CODES", help=f"{effect} these codes or prefixes")
    for flag, effect in {
        "--train": "lint the forward and the backward pass",
        "--exit-zero": "exit with 0 in spite of findings",
        "--no-trace": "run none of the files' code",
        "--no-cache": "use no stored result (none are stored at present)",
        "--force-exclude": "apply the exclusions to named files too",
        "--isolated": "ignore every pyproject.toml",
        "--pre-commit": "treat named files as in a folder walk, and add the declared targets",
    }.items():
        add(flag, action="store_true", default=None, help=effect)
    add("-v", "--verbose", action="store_true", help="list all that was assumed, stood in for and skipped")


def settings_in(options: argparse.Namespace) -> dict[str, Any]:
    given = ((key, value) for key, value in vars(options).items() if value is not None and key not in _NOT_SETTINGS)
    return {key.replace("_", "-"): value for key, value in given}


def common_folder(paths: list[str]) -> Path:
    """Whose settings govern the run as a whole: its output and its exit code."""
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths]))


def run(options: argparse.Namespace) -> int:
    paths, calls = options.paths or ["."], options.target or []
    for call in calls:
        parse_target(call)
    if calls and any(map(os.path.isdir, paths)):
        raise UsageError(
            f"--target needs the file that defines the model, as in: tpulint model.py --target '{EXAMPLE}'"
        )
    config = Config(settings_in(options), options.config, bool(options.isolated))
    settings = config.settings_for(common_folder(paths))
    with progress_display(enabled=sys.stderr.isatty()) as progress:
        declared = {Path(os.path.abspath(path)): calls for path in paths}
        report = Check(config, declared, bool(options.pre_commit)).run(paths, settings, progress)
    for problem in report.problems:
        complain(problem)
    write_report(report, settings, verbose=options.verbose)
    if report.incomplete:
        return TROUBLE
    return FINDINGS if report.fails(settings.fail_on) and not settings.exit_zero else CLEAN
