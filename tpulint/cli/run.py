"""Runs a script on the CPU with each jitted call traced and answered with zeros, and lints what it saw.

The options come first: all that follows SCRIPT or -m MODULE goes to the script.
"""

import argparse
from pathlib import Path

from tpulint.cli.check import lint
from tpulint.cli.options import add_data_argument, add_report_arguments, add_worker_arguments, data_in, settings_in
from tpulint.cli.output import check_destination
from tpulint.session.config import Config
from tpulint.session.scripts import script_of
from tpulint.session.session import Selection

_OWN = ("steps", "execute", "allow_network", "allow_processes")


def _steps(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] SCRIPT|-m MODULE [ARGS ...]"
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add("-m", dest="is_module", action="store_true", help="run a module, such as pytest")
    add("--steps", type=_steps, metavar="N", help="stop after N calls at one site (default: once nothing is new)")
    add("--execute", action="store_true", help="compute real values, for a script whose course depends on them")
    add("--allow-network", action="store_true", help="let the script use the network")
    add(
        "--allow-processes",
        action="store_true",
        help="let the script start programs that the kernel cannot guard",
    )
    add_data_argument(parser)
    add_worker_arguments(parser, "for the whole run, and then for each compile")
    add_report_arguments(parser)
    add("-v", "--verbose", action="store_true", help="show the end of the script's output, and every remark")


def run(options: argparse.Namespace) -> int:
    check_destination("--write-baseline", Path(options.write_baseline or ""))
    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    script = script_of(
        ["-m"] * options.is_module + words, data=data_in(options), **{key: getattr(options, key) for key in _OWN}
    )
    config = Config(settings_in(options, ("is_module", *_OWN)) | {"no-trace": False}, options.config, options.isolated)
    return lint(Selection(scripts=[script]), config, options)
