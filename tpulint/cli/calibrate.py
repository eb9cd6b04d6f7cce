"""Makes a chip file for --tpu from the results of Google's TPU microbenchmarks."""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

from rich.table import Table

from tpulint.base.text import printable
from tpulint.base.units import duration, plural
from tpulint.cli import CLEAN
from tpulint.cli.chips import figure_table, plain_console
from tpulint.cli.output import progress_display
from tpulint.commands.calibrate import Calibration, calibrate
from tpulint.hardware.calibration.results import FORMATS, read_results
from tpulint.hardware.calibration.selection import RATES, select
from tpulint.hardware.chip_file import chip_file_text, chip_from, write_chip_file

_MOST_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=f"{FORMATS}; or a folder that holds them")
    add("--tpu", metavar="NAME", help="the base chip or slice, if the results do not name it")
    add("-o", "--output-file", default="chip.json", metavar="FILE", help="- for standard output (default: chip.json)")
    add("--use-attention", action="store_true", help="take the attention benchmark's rate as the bf16 rate")


def run(options: argparse.Namespace) -> int:
    with progress_display():
        selection = select(read_results(options.files), options.tpu, use_attention=options.use_attention)
        calibration = calibrate(selection)
    text = chip_file_text(calibration.table())
    chip = chip_from(json.loads(text))
    output = options.output_file
    closing = f"Measured {len(calibration.figures)} of {len(RATES)} rates; the rest stay as published."
    if output == "-":
        sys.stdout.write(text)
    else:
        verb = "Replaced" if os.path.exists(output) else "Wrote"
        write_chip_file(Path(output), text)
        closing += f" {verb} {output}. Use it with --tpu {shlex.quote(output)}"
    console = plain_console(stderr=output == "-")
    console.print(f"TPU {chip.slice or chip.name}, one JAX device", style="bold")
    console.print(figure_table(chip, RATES, beside_base=True))
    console.print()
    if calibration.checks:
        console.print(_comparison(calibration))
        console.print()
    for line in [*(f"Left out {reason}." for reason in selection.reasons()), *calibration.notes]:
        console.print(printable(line), soft_wrap=True)
    console.print(printable(closing), style="bold", soft_wrap=True)
    return CLEAN


def _comparison(calibration: Calibration) -> Table:
    table = Table("Result", "Measured", "Estimated before", "Now", box=None, pad_edge=False)
    for name, *times in calibration.checks[:_MOST_ROWS]:
        table.add_row(printable(name), *map(duration, times))
    if (rest := len(calibration.checks) - _MOST_ROWS) > 0:
        table.add_row(plural(rest, "other"))
    return table
