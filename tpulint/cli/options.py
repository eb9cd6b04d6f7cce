"""The options that several commands share, and what they come to."""

import argparse
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError
from tpulint.cli.baseline import add_baseline_arguments
from tpulint.cli.output import check_destination
from tpulint.protocol.notation import DATA_EXAMPLE, EXAMPLE, parse_data, parse_target
from tpulint.session.scripts import parse_command
from tpulint.session.session import Selection
from tpulint.session.settings import OUTPUT_FORMATS

_NOT_SETTINGS = ("paths", "target", "command", "data", "config", "isolated", "verbose", "pre_commit", "write_baseline")


def _commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def add_worker_arguments(parser: argparse.ArgumentParser, timeout: str, *, several_chips: bool = False) -> None:
    add = parser.add_argument
    if several_chips:
        add(
            "--tpu",
            action="append",
            metavar="CHIPS",
            help="chips, slices or chip files, such as v5e,v6e (default: v5e)",
        )
    else:
        add("--tpu", metavar="CHIP", help="a chip, a slice such as v5e-256, or a chip file (default: v5e)")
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
    parser.add_argument(
        "--target",
        action="append",
        metavar="CALL",
        help=f"a call to trace, such as '{EXAMPLE}', or the name of a target in the settings",
    )
    parser.add_argument(
        "--command",
        action="append",
        help="a script to run on placeholders, with its arguments, as one string: 'train.py --batch 256'",
    )
    add_data_argument(parser)


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="BATCH", help=f'a command\'s batch, where it cannot be inferred, such as "{DATA_EXAMPLE}"'
    )


def data_in(options: argparse.Namespace) -> str:
    if options.data is not None:
        parse_data(options.data)
    return options.data or ""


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


def settings_in(options: argparse.Namespace, others: Collection[str] = ()) -> dict[str, Any]:
    """`others` are the command's own options, which are no settings."""
    given = ((key, value) for key, value in vars(options).items() if key not in (*_NOT_SETTINGS, *others))
    return {key.replace("_", "-"): value for key, value in given if value is not None}


def selection_in(options: argparse.Namespace, command: str = "tpulint") -> Selection:
    scripts, calls = list(map(parse_command, options.command or ())), options.target or []
    paths = options.paths or ["."] * (bool(calls) or not scripts)
    if names := [call for call in calls if re.fullmatch(r"\w[^(]*", call)]:
        if len(names) < len(calls):
            raise UsageError(f"the target {names[0]!r} calls nothing. Give --target either calls or names, not both.")
        return Selection(paths, scripts=scripts, names=list(dict.fromkeys(names)), data=data_in(options))
    for call in calls:
        parse_target(call)
    if calls and any(map(os.path.isdir, paths)):
        raise UsageError(
            f"--target needs the file that defines the model, as in: {command} model.py --target '{EXAMPLE}'"
        )
    return Selection(paths, {Path(os.path.abspath(path)): calls for path in paths}, scripts, data=data_in(options))


def chips_named(options: argparse.Namespace) -> list[str]:
    """By a `--tpu` that takes several."""
    # A chip file may have a comma in its path.
    names = [name for text in options.tpu or () for name in ([text] if os.path.isfile(text) else _commas(text))]
    if options.tpu and not names:
        raise UsageError("--tpu: expected a chip, or several as in v5e,v6e. `tpulint chips` lists them.")
    return names


def check_destinations(page: Path | None, output: Path | None) -> None:
    """Before the trace, which can take a while."""
    if page and output and os.path.realpath(page) == os.path.realpath(output):
        raise UsageError(f"--html and -o both name {page}. Give each its own file.")
    for option, file in (("--html", page), ("-o", output)):
        if file is None:
            continue
        check_destination(option, file)
        nearest = next(path for path in (file, *file.absolute().parents) if os.path.exists(path))
        if os.path.isdir(file):
            raise UsageError(f"cannot write {file}: it is a folder. Give {option} a file name.")
        if nearest != file and not nearest.is_dir():
            raise UsageError(f"cannot write {file}: {nearest} is not a folder.")
        if not os.access(nearest, os.W_OK):
            raise UsageError(f"cannot write {file}: {nearest} is read-only.")
