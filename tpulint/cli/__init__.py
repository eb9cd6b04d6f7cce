"""The command line: one file for each command."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from tpulint.base.errors import UsageError, own_fault, suggest
from tpulint.base.text import printable
from tpulint.base.version import __version__
from tpulint.cli.streams import guarded_streams

COMMANDS = {
    "check": "lint files, folders and notebooks (the default)",
    "run": "run a script on placeholders, and lint what it really jits",
    "profile": "show where a step's time and memory go, by line and by module",
    "diff": "price the working tree against a git revision, and fail if a step got slower",
    "plan": "search slices, batches and other settings for the fastest or cheapest that fits",
    "fix": "show edits that a new trace has proved, or apply them",
    "init": "write the targets found into pyproject.toml",
    "server": "serve an editor, by the Language Server Protocol",
    "rule": "list the rules, or show one's page",
    "chips": "show the hardware figures in use, with their sources",
    "calibrate": "make a chip file from microbenchmark results",
    "completion": "print the script that completes these commands in a shell",
}
CLEAN, FINDINGS, TROUBLE, INTERRUPTED = 0, 1, 2, 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = message.removeprefix("unrecognized arguments: ").split()[0].partition("=")[0]
        nearest = suggest(unknown, self._option_string_actions) if message.startswith("unrecognized") else ""
        raise UsageError(f"{message}.{nearest} See `{self.prog} --help`.")


def complain(message: str) -> None:
    print(f"tpulint: error: {printable(message)}", file=sys.stderr)


def start() -> NoReturn:
    """As a program of its own, which may set what belongs to the whole process."""
    if "_ARGCOMPLETE" in os.environ:
        importlib.import_module("tpulint.cli.completion").answer_shell()
    # Syntax trees and traces are many objects and little garbage.
    gc.set_threshold(100_000)
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            # By an exception, so that workers are stopped and scratch folders removed.
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    with guarded_streams():
        try:
            status = _run(list(sys.argv[1:] if arguments is None else arguments))
            sys.stdout.flush()
            return status
        except UsageError as error:
            complain(str(error))
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception as error:
            complain(own_fault(error))
        return TROUBLE


def _run(words: list[str]) -> int:
    name = words.pop(0) if words and words[0] in COMMANDS else "check"
    parser = parser_for(name)
    # What follows a script's name is the script's.
    options = parser.parse_args(words) if name == "run" else parser.parse_intermixed_args(words)
    status: int = importlib.import_module(f"tpulint.cli.{name}").run(options)
    return status


def parser_for(name: str) -> Parser:
    command = importlib.import_module(f"tpulint.cli.{name}")
    parser = Parser(
        prog=f"tpulint {name}",
        description=command.__doc__,
        epilog="commands:\n" + "\n".join(f"  {other:12}{summary}" for other, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("-V", "--version", action="version", version=f"tpulint {__version__}")
    command.add_arguments(parser)
    return parser
