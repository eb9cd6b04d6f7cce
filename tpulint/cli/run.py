"""Runs a script on the CPU with each jitted call traced and answered with zeros, and lints what it saw.

The options come first: all that follows SCRIPT or -m MODULE goes to the script.
"""

import argparse
import os
import sys
from pathlib import Path

from tpulint.base.errors import UsageError
from tpulint.base.text import printable
from tpulint.cli import INTERRUPTED
from tpulint.cli.baseline import Baseline
from tpulint.cli.options import add_report_arguments, add_worker_arguments, exit_status, settings_in
from tpulint.cli.output import check_destination, progress_display, write_report
from tpulint.commands.run import ScriptCheck
from tpulint.protocol.observations import Script
from tpulint.session.config import Config

_OWN = ("command", "is_module", "steps", "execute", "allow_network", "allow_processes")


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
    add("--allow-processes", action="store_true", help="let the script start programs, which are not guarded")
    add_worker_arguments(parser, "for the whole run, and then for each compile")
    add_report_arguments(parser)
    add("-v", "--verbose", action="store_true", help="show the end of the script's output, and every remark")


def _script(options: argparse.Namespace) -> Script:
    command = tuple(options.command[1:] if options.command[:1] == ["--"] else options.command)
    if not command:
        raise UsageError("name what to run, as in: tpulint run train.py --batch 128, or tpulint run -m pytest")
    name = command[0]
    if not options.is_module:
        if name.endswith(".ipynb"):
            raise UsageError(f"{name} is a notebook. Lint it with `tpulint {name}`, or export it as a script first.")
        if not os.path.exists(name) and Path(name).name.startswith("python"):
            raise UsageError(f"leave out {name!r}, as in: tpulint run train.py. --python names the interpreter.")
        if not os.path.isfile(name):
            raise UsageError(f"{name} is {'a folder' if os.path.isdir(name) else 'missing'}. Name a script, or use -m.")
    return Script(command, **{key: getattr(options, key) for key in _OWN[1:]})


def run(options: argparse.Namespace) -> int:
    check_destination("--write-baseline", Path(options.write_baseline or ""))
    script = _script(options)
    config = Config(settings_in(options, _OWN), options.config, options.isolated)
    settings = config.settings_for(Path.cwd() if script.is_module else Path(os.path.abspath(script.command[0])))
    check_destination("-o", settings.output_file)
    baseline = Baseline(settings, options.write_baseline)
    with progress_display(enabled=sys.stderr.isatty()) as progress:
        progress(script.command[0], 0)
        report, seen = ScriptCheck(config, settings, progress.compiling).run(script)
    if options.verbose and seen.printed:
        print("\n".join(map(printable, seen.printed.splitlines())) + "\n", file=sys.stderr)
    report = baseline.applied(report)
    write_report(report, settings, verbose=options.verbose)
    return INTERRUPTED if seen.interrupted else exit_status(report, settings)
