"""Searches slices, batches and other settings for the cheapest or fastest that fits.

{NAME} in --target, --command or --data takes each value of --vary NAME, and tpulint_targets() gets NAME as a keyword.
With no --vary, it searches the slices and, where it can tell the batch, the batch size.
"""

import argparse
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from tpulint.base.errors import UsageError
from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.cli import CLEAN, FINDINGS, INTERRUPTED, TROUBLE, complain
from tpulint.cli.options import add_config_arguments, add_data_argument, check_destinations, chips_named, settings_in
from tpulint.cli.output import progress_display, write_file
from tpulint.commands.plan.aim import Aim
from tpulint.commands.plan.grid import parse_axes
from tpulint.commands.plan.planning import PlanProgress, Request, plan_of
from tpulint.commands.plan.result import Plan
from tpulint.commands.plan.search import MOST_TRACES
from tpulint.commands.plan.template import Values, template_of
from tpulint.report.plan import json, markdown, page, terminal, wording
from tpulint.session.config import Config
from tpulint.session.session import Session

_FILE_WIDTH = 120
_SETTINGS = ("python", "timeout", "max_memory", "train", "no_trace", "no_cache")
_COUNT_UNITS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


def _quantity(
    units: dict[str, float], example: str, most: float = math.inf, least: float = 1e-12
) -> Callable[[str], float]:
    def read(text: str) -> float:
        parts = re.fullmatch(r"(\d[\d_,]*\.?\d*(?:e[-+]?\d{1,2})?|\.\d+) ?(\D*)", text.strip().lower())
        value = float(re.sub("[_,]", "", parts[1])) * units[parts[2]] if parts and parts[2] in units else math.nan
        if not least <= value < most:
            raise argparse.ArgumentTypeError(f"expected {example}, got {text!r}")
        return value

    return read


def _whole(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _batch_limits(text: str) -> tuple[int, float]:
    low, colon, high = text.partition(":")
    least, most = _whole(low) if low or not high else 0, _whole(high) if high else math.inf
    if least > most:
        raise argparse.ArgumentTypeError(f"expected N, LOW:HIGH, LOW: or :HIGH, got {text!r}")
    return least, most if colon else least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="the file, or a folder with one declared target (default: .)")
    add("--target", action="append", metavar="CALL", help="a call such as 'Model()(f32[{batch}, 784])', or a name")
    add("--command", action="append", help="a script and its arguments, as one string: 'train.py --batch {batch}'")
    add_data_argument(parser)
    add("--train", action="store_true", default=None, help="plan for the forward and the backward pass, and Adam")
    add("--step", metavar="NAME", help="the call to plan for (default: the largest that trains)")
    add(
        "--vary", action="append", default=[], metavar="NAME=VALUES", help="A,B,C or LOW:HIGH[:STEP]; tpu is a name too"
    )
    add(
        "--tpu",
        action="append",
        metavar="CHIPS",
        help="slices to search; with no --vary, a chip stands for all its slices",
    )
    add(
        "--goal", choices=("cost", "speed"), help="the lowest cost for an example, or the most a second (default: cost)"
    )

    add = parser.add_argument_group("limits").add_argument
    seconds = _quantity({"": 1, "s": 1, "ms": 1e-3, "us": 1e-6}, "a time above 0, such as 1.5 or 200ms")
    share = _quantity({"": 1, "%": 0.01}, "a share of HBM under 1, such as 0.1 or 10%", most=1, least=0)
    add("--global-batch", type=_batch_limits, metavar="N", help="examples in a step: N, LOW:HIGH, LOW: or :HIGH")
    add("--max-step-time", type=seconds, default=math.inf, metavar="SECONDS", help="such as 1.5 or 200ms")
    add("--max-chips", type=_whole, default=math.inf, metavar="N", help="the most chips to use")
    add("--headroom", type=share, default=0, metavar="SHARE", help="of HBM to leave free, such as 10%% (default: 0)")

    add = parser.add_argument_group("the whole run").add_mutually_exclusive_group().add_argument
    amount = _quantity(_COUNT_UNITS, "a count such as 300B or 1.5e12", least=1)
    add("--tokens", type=amount, metavar="N", help="give the days and dollars for this many, such as 300B")
    add("--examples", type=amount, metavar="N", help="likewise")

    group = parser.add_argument_group("the search")
    add = group.add_mutually_exclusive_group().add_argument
    add("--max-traces", type=_whole, default=MOST_TRACES, metavar="N", help=f"(default: {MOST_TRACES})")
    add("--sweep", action="store_true", help="trace every candidate")
    add = group.add_argument
    add("--python", help="the project's interpreter or environment (default: the active or local one)")
    add("--timeout", type=float, metavar="SECONDS", help="for each trace (default: 120)")
    add("--max-memory", type=float, metavar="GIB", help="for each trace of a file, on Linux (default: 8)")
    add("--trace", dest="no_trace", action="store_false", default=None, help="override the setting no-trace")
    add("--no-cache", action="store_true", default=None, help="neither read nor store traces")
    add_config_arguments(parser)

    add = parser.add_argument_group("output").add_argument
    add("--top", type=_whole, default=5, metavar="N", help="how many of the best to show (default: 5)")
    add("--html", type=Path, metavar="FILE", help="also write a page that plots cost against speed")
    add(
        "--output-format",
        choices=("full", "json", "markdown"),
        default="full",
        metavar="FORMAT",
        help="full, json or markdown (default: full)",
    )
    add("-o", "--output-file", type=Path, metavar="FILE", help="write the plan to a file")
    add("-v", "--verbose", action="store_true", help="list every traced candidate, and every rejection")


class _Display(PlanProgress):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def searching(self, done: int, candidates: int, best: Values | None) -> None:
        so_far = f"; best so far {wording.values_text(best)} (Ctrl-C reports it)" if best else ""
        self._show(f"Searching {plural(candidates, 'candidate')}: {plural(done, 'trace')}{so_far}")


def run(options: argparse.Namespace) -> int:
    request, calls, commands = _request_in(options), options.target or [None], options.command or [None]
    if len(calls) > 1 or len(commands) > 1:
        raise UsageError("a plan is for one target. Give one --target or --command, with {name} where they differ.")
    check_destinations(options.html, options.output_file)
    chosen = settings_in(options, vars(options).keys() - _SETTINGS) | {"compile": False}
    config = Config(chosen, options.config, options.isolated)
    with progress_display() as display:
        progress = _Display(display.show)
        with Session(config, progress, repeats=MOST_TRACES) as session:
            template = template_of(session, options.paths, calls[0], commands[0], options.data or "")
            plan = plan_of(session, progress, template, request)
    _show(plan, options)
    if options.html:
        write_file(options.html, page.as_html(plan, options.top))
        sys.stdout.flush()
        print(printable(f"Wrote {options.html}"), file=sys.stderr)
    if plan.is_interrupted:
        return INTERRUPTED
    if plan.could_not_look:
        complain(f"nothing traced: {next(text for _, text in wording.rejections(plan))}")
        return TROUBLE
    return CLEAN if plan.best else FINDINGS


def _request_in(options: argparse.Namespace) -> Request:
    least_batch, most_batch = options.global_batch or (0, math.inf)
    return Request(
        axes=parse_axes(options.vary),
        slices=chips_named(options),
        aim=Aim(
            options.goal or "cost", options.headroom, least_batch, most_batch, options.max_step_time, options.max_chips
        ),
        is_goal_given=bool(options.goal),
        unit="tokens" if options.tokens else "examples",
        amount=options.tokens or options.examples,
        step=options.step,
        most_traces=None if options.sweep else options.max_traces,
    )


def _show(plan: Plan, options: argparse.Namespace) -> None:
    if options.output_format == "json":
        text = json.as_text(plan)
    elif options.output_format == "markdown":
        text = markdown.as_text(plan, options.top)
    elif options.output_file:
        text = terminal.render(plan, _FILE_WIDTH, options.top, verbose=options.verbose).plain + "\n"
    else:
        console = Console(soft_wrap=True)
        # A pipe has no width, and a table needs more than the 80 columns that rich assumes.
        width = console.width if console.is_terminal else _FILE_WIDTH
        console.print(terminal.render(plan, width, options.top, verbose=options.verbose))
        return
    if not options.output_file:
        sys.stdout.write(text)
        return
    try:
        write_file(options.output_file, text)
    except UsageError as error:
        sys.stdout.write(text)
        raise UsageError(f"{error} The plan is above.") from None
