"""Serves an editor by the Language Server Protocol, on standard input and output."""

import argparse
import os
import sys
from pathlib import Path
from typing import BinaryIO, NoReturn

from tpulint.cli.options import add_config_arguments, add_selection_arguments, add_worker_arguments, settings_in
from tpulint.session.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-trace", action="store_true", default=None, help="run none of the files' code, whatever any settings say")
    add("--trusted", action="append", metavar="FOLDER", help="run code only in this folder, which may be repeated")
    add_worker_arguments(parser, "for loading a file, and for each trace or compile")
    add("--max-memory", type=float, metavar="GIB", help="for tracing one file, on Linux (default: 8)")
    add("--train", action="store_true", default=None, help="lint the forward and the backward pass")
    add_config_arguments(parser)
    add_selection_arguments(parser)
    # Many clients add it unasked.
    add("--stdio", action="store_true", help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> NoReturn:
    flags = settings_in(options, ("trusted", "stdio"))
    config_file = options.config and Path(os.path.abspath(options.config))
    settings = Config(flags, config_file, isolated=True).settings_for(Path.cwd())
    # The server moves to the workspace's folder, from which a relative path would mean something else.
    flags |= {"python": settings.python} if options.python else {}
    flags |= {"tpu": settings.tpu.file} if options.tpu and settings.tpu.file else {}
    trusted = options.trusted and tuple(os.path.abspath(os.path.expanduser(folder)) for folder in options.trusted)
    if sys.stdin.isatty():
        print("tpulint server is for an editor to start: see docs/editor.md. Ctrl-C ends it.", file=sys.stderr)
    requests, answers = _private_streams()

    from tpulint.lsp.options import Layer, Options
    from tpulint.lsp.server import TpulintServer

    server = TpulintServer(Options(Layer(flags, trusted), config_file, options.isolated))
    server.start_io(requests, answers)
    # A thread may still be reading the requests, and Python would wait for it.
    os._exit(0 if server.was_shut_down else 1)


def _private_streams() -> tuple[BinaryIO, BinaryIO]:
    """Whatever this process or one that it starts then prints goes to the editor's log, and none can read a request."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers
