"""Estimates where a step's time and memory would go on a TPU, by source line and by module."""

import argparse
import sys
from pathlib import Path

from rich.console import Console

from tpulint.base.text import printable
from tpulint.cli import CLEAN, TROUBLE, complain
from tpulint.cli.options import (
    add_config_arguments,
    add_target_argument,
    add_tracing_arguments,
    check_destinations,
    chips_named,
    selection_in,
    settings_in,
)
from tpulint.cli.output import progress_display, write_file
from tpulint.commands.profile import Profile, profile_of
from tpulint.report.profile import json, terminal
from tpulint.session.config import Config
from tpulint.session.session import Session

_FILE_WIDTH = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tracing_arguments(parser, several_chips=True)
    add_target_argument(parser)
    add = parser.add_argument
    add("--train", action="store_true", default=None, help="profile the forward and the backward pass")
    add("--html", type=Path, metavar="FILE", help="also write a page with a roofline, memory and annotated source")
    add("--output-format", choices=("full", "json"), metavar="FORMAT", help="full or json (default: full)")
    add("-o", "--output-file", type=Path, metavar="FILE", help="write the profile to a file")
    add_config_arguments(parser)
    add("--trace", dest="no_trace", action="store_false", default=None, help="override the setting no-trace")
    add("--no-cache", action="store_true", default=None, help="neither read nor store results")
    add("-v", "--verbose", action="store_true", help="list every row, the kernels, and each chip's own tables")


def run(options: argparse.Namespace) -> int:
    selection = selection_in(options, "tpulint profile")
    folder = selection.folder
    configs = _config_for_each_chip(options, folder)
    check_destinations(options.html, options.output_file)
    with progress_display() as progress, Session(configs[0], progress) as session:
        profile = profile_of(session, selection, configs)
    for problem in profile.problems:
        complain(problem)
    as_json = configs[0].settings_for(folder).output_format == "json"
    if as_json or profile.targets:
        _show(profile, options.output_file, as_json=as_json, verbose=options.verbose)
    if options.html:
        _write_page(profile, options.html)
    return TROUBLE if profile.incomplete else CLEAN


def _config_for_each_chip(options: argparse.Namespace, folder: Path) -> list[Config]:
    shared = settings_in(options, ("tpu", "html", "output_file"))
    choices = [shared | {"tpu": name} for name in chips_named(options)] or [shared]
    configs = [Config(choice, options.config, options.isolated) for choice in choices]
    return list({config.settings_for(folder).tpu: config for config in configs}.values())


def _show(profile: Profile, file: Path | None, *, as_json: bool, verbose: bool) -> None:
    if not as_json and not file:
        console = Console(soft_wrap=True)
        console.print(terminal.render(profile, console.width, verbose=verbose))
        return
    text = json.as_text(profile) if as_json else terminal.render(profile, _FILE_WIDTH, verbose=verbose).plain + "\n"
    if file:
        write_file(file, text)
    else:
        sys.stdout.write(text)


def _write_page(profile: Profile, file: Path) -> None:
    from tpulint.report.profile.page import as_html

    if not any(target.steps for target in profile.targets):
        complain(f"{file} was not written, since nothing was traced.")
        return
    write_file(file, as_html(profile))
    sys.stdout.flush()
    print(printable(f"Wrote {file}"), file=sys.stderr)
